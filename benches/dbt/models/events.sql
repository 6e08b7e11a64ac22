-- Loaded once, so that no batch parses the JSON again.
{{ config(materialized='table') }}

SELECT user_id, event_type, event_time::DATE AS snapshot_date
FROM read_ndjson(
    '{{ env_var("EVENTS_PATH") | replace("'", "''") }}',
    columns = {user_id: 'BIGINT', event_type: 'VARCHAR', event_time: 'TIMESTAMPTZ'}
)
WHERE user_id IS NOT NULL
