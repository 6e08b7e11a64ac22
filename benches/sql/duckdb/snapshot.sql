{# The rest of a snapshot's columns, around a query that gives its key and arrays. #}
{% macro snapshot(model) %}
SELECT
    *,
    {% for metric in model.metrics %}
    list_sum({{ metric.array }}[:7])::{{ metric.sum_type }} AS {{ metric.name }}_7d,
    list_sum({{ metric.array }})::{{ metric.sum_type }} AS {{ metric.name }}_30d,
    {% endfor %}
    activity_array[1] = 1 AS is_daily_active,
    list_contains(activity_array[:7], 1) AS is_weekly_active,
    list_contains(activity_array, 1) AS is_monthly_active
FROM (
{{ caller() }})
{% endmacro %}

{# The key and arrays from `history`, so many days before its last. #}
{% macro slices(model, age) %}
    user_id,
    {% for metric in model.metrics %}
    {{ metric.name }}[{{ age }} + 1 : {{ age }} + 30] AS {{ metric.array }},
    {% endfor %}
    activity[{{ age }} + 1 : {{ age }} + 30] AS activity_array
{% endmacro %}
