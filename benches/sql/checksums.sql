-- What jvm/Checksums.java prints, from a table's files.
CREATE MACRO mix(hash, value) AS (hash::BIGINT * 48271 + value) % 2147483647;
-- In floating point, which is exact at these sizes and much faster than a lambda.
CREATE MACRO weighted(days) AS len(days) + list_inner_product(
    list_resize(days::DOUBLE[], 30, 0), [(age ** 3)::DOUBLE FOR age IN range(1, 31)]
)::BIGINT;
CREATE MACRO mix_metric(hash, days, week, month) AS mix(mix(mix(hash, weighted(days)), week), month);

WITH flags AS (
    SELECT *, is_daily_active::INTEGER + 2 * is_weekly_active::INTEGER + 4 * is_monthly_active::INTEGER AS flags
    FROM read_parquet('warehouse/active_users_cumulated/*/*.parquet', hive_partitioning = true)
), hashes AS (
    SELECT
        snapshot_date,
        mix(mix(mix(0, user_id), flags), weighted(activity_array)) AS to_activity,
        mix_metric(to_activity, like_array, num_likes_7d, num_likes_30d) AS to_likes,
        mix_metric(to_likes, comment_array, num_comments_7d, num_comments_30d) AS to_comments,
        mix_metric(to_comments, share_array, num_shares_7d, num_shares_30d) AS row_hash
    FROM flags
)
SELECT concat_ws(' ', 'checksum', snapshot_date, count(*), sum(row_hash * row_hash % 2147483647))
FROM hashes
GROUP BY snapshot_date;
