-- The events of some users, with the fields that the standard workload needs.
COPY (
    SELECT *
    FROM read_ndjson({{ input | literal }}, columns = {user_id: 'BIGINT', event_type: 'VARCHAR', event_time: 'VARCHAR'})
    WHERE {{ condition }}
) TO {{ output | literal }} (FORMAT json);
