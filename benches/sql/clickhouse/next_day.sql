{% from "clickhouse/snapshot.sql" import snapshot %}
-- Yesterday's files are the state, so nothing is written twice. The join fills a missing side with zeros and [].
INSERT INTO FUNCTION file('warehouse/{{ model.cumulated.name }}/snapshot_date={{ days[1] }}/data.parquet', Parquet)
{% call snapshot(model) %}
    SELECT
        user_id,
        {% for metric in model.metrics %}
        arrayPushFront(arraySlice(yesterday.{{ metric.array }}, 1, 29), today.{{ metric.name }}) AS {{ metric.array }},
        {% endfor %}
        arrayPushFront(arraySlice(yesterday.activity_array, 1, 29), today.is_active) AS activity_array
    FROM file('warehouse/{{ model.cumulated.name }}/snapshot_date={{ days[0] }}/data.parquet', Parquet, '
        user_id {{ model.key_type }},
        {% for metric in model.metrics %}
        {{ metric.array }} Array({{ metric.type }}),
        {% endfor %}
        activity_array Array(UInt8)
    ') AS yesterday
    FULL JOIN (SELECT *, toUInt8(1) AS is_active FROM daily) AS today USING (user_id)
{% endcall %};
