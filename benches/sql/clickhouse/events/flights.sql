SELECT *
FROM file({{ input | literal }}, JSONEachRow, $$
    user_id String, event_time DateTime('UTC'), origin String, dep_delay Int32, distance Int32
$$)
WHERE user_id != ''
