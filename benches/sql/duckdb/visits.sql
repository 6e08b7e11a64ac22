SET enable_progress_bar = false;
SET preserve_insertion_order = false;

CREATE TABLE visits AS
FROM read_ndjson({{ input | literal }}, columns = {
    user_id: 'VARCHAR', anonymous_id: 'VARCHAR', event_type: 'VARCHAR', event_time: 'TIMESTAMP'
});
