-- The flights as JSON lines, in the package's order, which is not that of time. The aircraft stands for the user, and
-- some flights have none.
COPY (
    SELECT
        tailnum AS user_id,
        strftime(make_timestamp(year, month, day, hour, minute, 0), '%Y-%m-%dT%H:%M:%S') AS event_time,
        * EXCLUDE (tailnum, year, month, day, hour, minute, time_hour)
    FROM read_csv({{ input | literal }}, nullstr = 'NA')
) TO {{ output | literal }} (FORMAT json);
