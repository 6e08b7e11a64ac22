{% from "duckdb/snapshot.sql" import slices, snapshot %}
{% for day in days[-snapshots:] %}
COPY (
    {% call snapshot(model) %}
    SELECT {{ slices(model, loop.revindex0) }}
    FROM history
    WHERE first_day <= DATE '{{ day }}'
    {% endcall %}
) TO 'warehouse/{{ model.cumulated.name }}/snapshot_date={{ day }}'
(FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, PER_THREAD_OUTPUT);
{% endfor %}
