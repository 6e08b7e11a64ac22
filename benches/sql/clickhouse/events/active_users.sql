SELECT *
FROM file({{ input | literal }}, JSONEachRow, $$user_id Int64, event_type String, event_time DateTime64(3, 'UTC')$$)
