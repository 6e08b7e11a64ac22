{% from "clickhouse/snapshot.sql" import slices, snapshot %}
INSERT INTO FUNCTION file('warehouse/{{ model.cumulated.name }}/snapshot_date={_partition_id}/data.parquet', Parquet)
PARTITION BY snapshot_date
{% call snapshot(model) %}
    -- Cut into months first, or each of a user's rows would start from a copy of the whole life.
    SELECT toDate('{{ days[-1] }}') - (month_age + age) AS snapshot_date, {{ slices(model, "age") }}
    FROM (
        SELECT
            user_id,
            month_age,
            {% for metric in model.metrics %}
            arraySlice({{ metric.name }}, month_age + 1, 59) AS {{ metric.name }},
            {% endfor %}
            arraySlice(history.activity, month_age + 1, 59) AS activity
        FROM history
        ARRAY JOIN range(0, length(history.activity), 30) AS month_age
    ) AS months
    ARRAY JOIN range(least(length(months.activity), 30)) AS age
{% endcall %};
