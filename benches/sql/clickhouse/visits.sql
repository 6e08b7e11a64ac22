SET date_time_input_format = 'best_effort';

-- An absent id reads as an empty one.
CREATE TABLE visits ENGINE = Memory AS
SELECT user_id AS signed_in, anonymous_id, event_type, event_time
FROM file({{ input | literal }}, JSONEachRow, $$
    user_id String, anonymous_id String, event_type LowCardinality(String), event_time DateTime64(3, 'UTC')$$);
