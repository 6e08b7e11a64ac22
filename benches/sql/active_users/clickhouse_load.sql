-- Writing the lists is most of the job. These settings make it cheaper, at some cost in file size.
SET output_format_parquet_compression_method = 'zstd',
    output_format_compression_level = 1,
    output_format_parquet_max_dictionary_size = 0,
    output_format_parquet_batch_size = 16384,
    output_format_parquet_row_group_size = 131072,
    output_format_parquet_write_bloom_filter = 0,
    output_format_parquet_write_page_index = 0,
    output_format_parquet_write_checksums = 0,
    date_time_input_format = 'best_effort';

CREATE TABLE daily ENGINE = Memory AS
SELECT
    user_id,
    toDate(event_time) AS snapshot_date,
    toUInt32(countIf(event_type = 'like')) AS num_likes,
    toUInt32(countIf(event_type = 'comment')) AS num_comments,
    toUInt32(countIf(event_type = 'share')) AS num_shares
FROM file('$input', JSONEachRow, 'user_id Int64, event_type String, event_time DateTime64(3, \'UTC\')')
GROUP BY user_id, snapshot_date;

INSERT INTO FUNCTION file('$output/active_users_daily/snapshot_date={_partition_id}/data.parquet', Parquet)
PARTITION BY snapshot_date
SELECT *, true AS is_active_today FROM daily;

-- Each user's whole life, newest day first, so that a snapshot is a slice.
-- sumWithOverflow keeps its argument's width, and each element is the sum of at most one value.
CREATE TABLE history ENGINE = Memory AS
WITH toUInt32(toDate('$last_day') - snapshot_date) AS age, max(age) + 1 AS lifetime
SELECT
    user_id,
    min(snapshot_date) AS first_day,
    arrayResize(sumWithOverflowResample(0, $days, 1)(toUInt8(1), age), lifetime) AS activity,
    arrayResize(sumWithOverflowResample(0, $days, 1)(num_likes, age), lifetime) AS likes,
    arrayResize(sumWithOverflowResample(0, $days, 1)(num_comments, age), lifetime) AS comments,
    arrayResize(sumWithOverflowResample(0, $days, 1)(num_shares, age), lifetime) AS shares
FROM daily
GROUP BY user_id;

DROP TABLE daily;
