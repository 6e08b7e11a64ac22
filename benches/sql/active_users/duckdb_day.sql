COPY (
    SELECT
        *,
        activity_array[1] = 1 AS is_daily_active,
        list_contains(activity_array[:7], 1) AS is_weekly_active,
        list_contains(activity_array, 1) AS is_monthly_active,
        list_sum(like_array[:7])::BIGINT AS num_likes_7d,
        list_sum(like_array)::BIGINT AS num_likes_30d,
        list_sum(comment_array[:7])::BIGINT AS num_comments_7d,
        list_sum(comment_array)::BIGINT AS num_comments_30d,
        list_sum(share_array[:7])::BIGINT AS num_shares_7d,
        list_sum(share_array)::BIGINT AS num_shares_30d
    FROM (
        SELECT
            user_id,
            activity[$age + 1 : $age + 30] AS activity_array,
            likes[$age + 1 : $age + 30] AS like_array,
            comments[$age + 1 : $age + 30] AS comment_array,
            shares[$age + 1 : $age + 30] AS share_array
        FROM history
        WHERE first_day <= DATE '$day'
    )
) TO '$output/active_users_cumulated/snapshot_date=$day'
(FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, PER_THREAD_OUTPUT);
