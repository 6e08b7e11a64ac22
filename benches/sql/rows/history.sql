SET preserve_insertion_order = false;
SET TimeZone = 'UTC';
COPY (
    WITH versions AS (
        FROM read_json({{ input | literal }}, format = 'newline_delimited', columns = {
        id: 'BIGINT', status: 'VARCHAR', amount: 'DECIMAL(10, 2)', created_on: 'DATE', updated_at: 'TIMESTAMPTZ'
    })
        WINDOW earlier AS (PARTITION BY id ORDER BY updated_at)
        QUALIFY status IS DISTINCT FROM lag(status) OVER earlier
            OR amount IS DISTINCT FROM lag(amount) OVER earlier
            OR created_on IS DISTINCT FROM lag(created_on) OVER earlier
    )
    SELECT
        *,
        updated_at AS valid_from,
        lead(updated_at) OVER (PARTITION BY id ORDER BY updated_at) AS valid_to,
        md5(id || '|' || epoch_us(updated_at)) AS scd_id,
        coalesce(make_timestamp(epoch_us(valid_to))::DATE, DATE '9999-12-31') AS valid_to_date
    FROM versions
) TO {{ output | literal }} (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, PARTITION_BY valid_to_date);
