{# The rest of a snapshot's columns, around a query that gives its key and arrays. #}
{% macro snapshot(model) %}
SELECT
    *,
    {% for metric in model.metrics %}
    CAST(arraySum(arraySlice({{ metric.array }}, 1, 7)) AS {{ metric.sum_type }}) AS {{ metric.name }}_7d,
    CAST(arraySum({{ metric.array }}) AS {{ metric.sum_type }}) AS {{ metric.name }}_30d,
    {% endfor %}
    toBool(activity_array[1]) AS is_daily_active,
    toBool(has(arraySlice(activity_array, 1, 7), 1)) AS is_weekly_active,
    toBool(has(activity_array, 1)) AS is_monthly_active
FROM (
{{ caller() }})
{% endmacro %}

{# The key and arrays from `history`, so many days before its last. #}
{% macro slices(model, age) %}
    user_id,
    {% for metric in model.metrics %}
    arraySlice({{ metric.name }}, {{ age }} + 1, 30) AS {{ metric.array }},
    {% endfor %}
    arraySlice(activity, {{ age }} + 1, 30) AS activity_array
{% endmacro %}
