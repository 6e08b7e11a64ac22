SET enable_progress_bar = false;
SET preserve_insertion_order = false;

CREATE TABLE daily AS
SELECT
    user_id,
    event_time::DATE AS snapshot_date,
    (count(*) FILTER (event_type = 'like'))::INTEGER AS num_likes,
    (count(*) FILTER (event_type = 'comment'))::INTEGER AS num_comments,
    (count(*) FILTER (event_type = 'share'))::INTEGER AS num_shares
FROM read_ndjson('$input', columns = {user_id: 'BIGINT', event_type: 'VARCHAR', event_time: 'TIMESTAMP'})
GROUP BY ALL;

COPY (SELECT *, true AS is_active_today FROM daily)
TO '$output/active_users_daily' (FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, PARTITION_BY (snapshot_date));

-- Each user's whole life, newest day first, so that a snapshot is a slice. Spreading the active days
-- out by position is cheaper than an ordered list() over a grid of users and days.
CREATE TABLE history AS
WITH active_days AS (
    SELECT
        user_id,
        min(snapshot_date) AS first_day,
        list(DATE '$last_day' - snapshot_date) AS ages,
        list(num_likes) AS likes,
        list(num_comments) AS comments,
        list(num_shares) AS shares
    FROM daily
    GROUP BY user_id
), placed AS (
    -- Slot 1 is the zero that stands for an idle day.
    SELECT *, [coalesce(list_position(ages, age), 0) + 1 FOR age IN range(DATE '$last_day' - first_day + 1)] AS slots
    FROM active_days
)
SELECT
    user_id,
    first_day,
    [(slot > 1)::INTEGER FOR slot IN slots] AS activity,
    list_select([0] || likes, slots) AS likes,
    list_select([0] || comments, slots) AS comments,
    list_select([0] || shares, slots) AS shares
FROM placed;

DROP TABLE daily;
