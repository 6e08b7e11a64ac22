-- Changes in time order over 60 days, to keys drawn at random. About a third change nothing but the time.
COPY (
    SELECT
        (hash(i) % {{ keys }})::BIGINT AS id,
        ['placed', 'paid', 'shipped'][1 + (hash(i, 1) % 3)::INT] AS status,
        (hash(id, 2) % 100000 / 100)::DECIMAL(10, 2) AS amount,
        DATE '2024-01-01' - (id % 100)::INT AS created_on,
        strftime(TIMESTAMP '2024-01-01' + to_milliseconds(i * (60 * 86400000::BIGINT // {{ count }})), '%Y-%m-%dT%H:%M:%S.%gZ') AS updated_at
    FROM range({{ count }}) AS numbers (i)
) TO {{ output | literal }} (FORMAT json);
