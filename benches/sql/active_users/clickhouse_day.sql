INSERT INTO FUNCTION file('$output/active_users_cumulated/snapshot_date=$day/data.parquet', Parquet)
SELECT
    user_id,
    arraySlice(activity, $age + 1, 30) AS activity_array,
    arraySlice(likes, $age + 1, 30) AS like_array,
    arraySlice(comments, $age + 1, 30) AS comment_array,
    arraySlice(shares, $age + 1, 30) AS share_array,
    toBool(activity_array[1]) AS is_daily_active,
    toBool(has(arraySlice(activity_array, 1, 7), 1)) AS is_weekly_active,
    toBool(has(activity_array, 1)) AS is_monthly_active,
    arraySum(arraySlice(like_array, 1, 7)) AS num_likes_7d,
    arraySum(like_array) AS num_likes_30d,
    arraySum(arraySlice(comment_array, 1, 7)) AS num_comments_7d,
    arraySum(comment_array) AS num_comments_30d,
    arraySum(arraySlice(share_array, 1, 7)) AS num_shares_7d,
    arraySum(share_array) AS num_shares_30d
FROM history
WHERE first_day <= '$day';
