-- One in every `step` of the first `count` orders. The higher the id, the older the order.
COPY (
    SELECT
        id,
        'version {{ version }}' AS status,
        (hash(id) % 100000 / 100)::DECIMAL(10, 2) AS amount,
        DATE '2024-01-01' - (id // {{ per_day }})::INT AS created_on,
        '2024-01-0{{ version }}T00:00:00Z' AS updated_at
    FROM range(0, {{ count }}, {{ step }}) AS numbers (id)
) TO {{ output | literal }} (FORMAT json);
