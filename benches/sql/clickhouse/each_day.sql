{% from "clickhouse/snapshot.sql" import slices, snapshot %}
{% for day in days[-snapshots:] %}
INSERT INTO FUNCTION file('warehouse/{{ model.cumulated.name }}/snapshot_date={{ day }}/data.parquet', Parquet)
{% call snapshot(model) %}
    SELECT {{ slices(model, loop.revindex0) }}
    FROM history
    WHERE first_day <= '{{ day }}'
{% endcall %};
{% endfor %}
