{{ config(materialized='incremental', incremental_strategy='microbatch') }}

{# There is no batch while dbt parses the project. #}
{% set day = "DATE '" ~ (model.batch.event_time_start.date() if model.batch else env_var('FIRST_DAY')) ~ "'" %}
{% set kept = var('length') - 1 %}

WITH yesterday AS (
    {% if is_incremental() %}
    SELECT * FROM {{ this }} WHERE snapshot_date = {{ day }} - 1
    {% else %}
    SELECT
        NULL::BIGINT AS user_id,
        {% for kind in var('kinds') %}
        NULL::BIGINT[] AS {{ kind }}_array,
        {% endfor %}
        NULL::INTEGER[] AS activity_array
    LIMIT 0
    {% endif %}
),

-- list_prepend takes a new user's null list as an empty one.
arrays AS (
    SELECT
        user_id,
        {% for kind in var('kinds') %}
        list_prepend(coalesce(today.num_{{ kind }}s, 0), yesterday.{{ kind }}_array[:{{ kept }}]) AS {{ kind }}_array,
        {% endfor %}
        list_prepend((today.user_id IS NOT NULL)::INTEGER, yesterday.activity_array[:{{ kept }}]) AS activity_array
    FROM yesterday
    FULL JOIN (SELECT * FROM {{ ref('active_users_daily') }}) AS today USING (user_id)
)

SELECT
    user_id,
    activity_array[1] = 1 AS is_daily_active,
    list_contains(activity_array[:7], 1) AS is_weekly_active,
    list_contains(activity_array[:30], 1) AS is_monthly_active,
    activity_array,
    {% for kind in var('kinds') %}
    {{ kind }}_array,
    {% for window in var('windows') %}
    list_sum({{ kind }}_array[:{{ window }}])::BIGINT AS num_{{ kind }}s_{{ window }}d,
    {% endfor %}
    {% endfor %}
    {{ day }} AS snapshot_date
FROM arrays
