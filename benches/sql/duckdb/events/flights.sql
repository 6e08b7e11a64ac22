SELECT *
FROM read_ndjson({{ input | literal }}, columns = {
    user_id: 'VARCHAR', event_time: 'TIMESTAMP', origin: 'VARCHAR', dep_delay: 'INTEGER', distance: 'INTEGER'
})
WHERE user_id IS NOT NULL
