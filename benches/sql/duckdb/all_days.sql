{% from "duckdb/snapshot.sql" import slices, snapshot %}
COPY (
    {% call snapshot(model) %}
    SELECT DATE '{{ days[-1] }}' - age::INTEGER AS snapshot_date, {{ slices(model, "age") }}
    FROM range({{ days | length }}) AS ages (age), history
    WHERE first_day <= snapshot_date
    {% endcall %}
) TO 'warehouse/{{ model.cumulated.name }}'
(FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, PARTITION_BY (snapshot_date));
