SET preserve_insertion_order = false;
SET TimeZone = 'UTC';
COPY (
    SELECT
        id,
        arg_max(status, updated_at) AS status,
        arg_max(amount, updated_at) AS amount,
        arg_max(created_on, updated_at) AS created_on,
        max(updated_at) AS updated_at
    FROM read_json({{ input | literal }}, format = 'newline_delimited', columns = {
        id: 'BIGINT', status: 'VARCHAR', amount: 'DECIMAL(10, 2)', created_on: 'DATE', updated_at: 'TIMESTAMPTZ'
    }) AS changes
    GROUP BY id
) TO {{ output | literal }} (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, PARTITION_BY created_on);
