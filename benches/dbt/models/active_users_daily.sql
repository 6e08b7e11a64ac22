{{ config(materialized='incremental', incremental_strategy='microbatch') }}

-- dbt narrows `events` to the batch's day.
SELECT
    user_id,
    true AS is_active_today,
    {% for kind in var('kinds') %}
    count(*) FILTER (event_type = '{{ kind }}') AS num_{{ kind }}s,
    {% endfor %}
    snapshot_date
FROM {{ ref('events') }}
GROUP BY user_id, snapshot_date
