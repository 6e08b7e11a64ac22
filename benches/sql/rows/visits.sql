-- The same events as a tracker sends them: each from one of its user's two devices, and a third without the user.
COPY (
    SELECT
        * REPLACE (if(hash(event_time, user_id) % 3 = 0, NULL, user_id::VARCHAR) AS user_id),
        'd' || (2 * user_id + hash(user_id, event_time, 1) % 2)::VARCHAR AS anonymous_id
    FROM read_ndjson({{ events | literal }}, columns = {
        event_id: 'VARCHAR', user_id: 'BIGINT', event_type: 'VARCHAR', event_time: 'VARCHAR', page: 'VARCHAR'
    })
) TO {{ output | literal }} (FORMAT json);
