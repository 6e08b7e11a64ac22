{% include "clickhouse/settings.sql" %}

CREATE TABLE daily ENGINE = Memory AS
SELECT
    user_id,
    {% for metric in model.metrics %}
    CAST({{ metric.aggregate }} AS {{ metric.type }}) AS {{ metric.name }},
    {% endfor %}
    toDate(event_time) AS snapshot_date
FROM (
{% include "clickhouse/events/" ~ model.events ~ ".sql" %}
)
GROUP BY user_id, snapshot_date;

INSERT INTO FUNCTION file('warehouse/{{ model.daily.name }}/snapshot_date={_partition_id}/data.parquet', Parquet)
PARTITION BY snapshot_date
SELECT * REPLACE (CAST(user_id AS {{ model.key_type }}) AS user_id), true AS is_active_today FROM daily;
