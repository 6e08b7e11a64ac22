SELECT user_id, event_type, event_time
FROM read_ndjson({{ input | literal }}, columns = {user_id: 'BIGINT', event_type: 'VARCHAR', event_time: 'TIMESTAMP'})
