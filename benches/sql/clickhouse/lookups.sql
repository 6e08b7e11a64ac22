{% from "clickhouse/snapshot.sql" import slices, snapshot %}
{% include "clickhouse/daily.sql" %}
{% include "clickhouse/history.sql" %}

-- One join for all days, so that the versions are indexed once. Every user has a version on every day.
CREATE TABLE looked_up ENGINE = Memory AS
SELECT days.user_id AS user_id, day, plan, country
FROM (
    SELECT user_id, first_day + age AS day, toDateTime64(day + 1, 3, 'UTC') AS day_end
    FROM history
    ARRAY JOIN range(length(activity)) AS age
) AS days
ASOF LEFT JOIN file(
    {{ profiles | literal }},
    JSONEachRow,
    $$user_id Int64, plan LowCardinality(String), country LowCardinality(String), updated_at DateTime64(3, 'UTC')$$
) AS profiles ON days.user_id = profiles.user_id AND days.day_end > profiles.updated_at;

{% for day in days %}
INSERT INTO FUNCTION file('warehouse/{{ model.cumulated.name }}/snapshot_date={{ day }}/data.parquet', Parquet)
{% call snapshot(model) %}
    SELECT plan, country, {{ slices(model, loop.revindex0) }}
    FROM history JOIN (SELECT user_id, plan, country FROM looked_up WHERE day = '{{ day }}') AS today USING (user_id)
{% endcall %}
SETTINGS query_plan_join_swap_table = false;
{% endfor %}

{% for rollup in rollups %}
INSERT INTO FUNCTION file('warehouse/{{ rollup.table }}/snapshot_date={_partition_id}/data.parquet', Parquet)
PARTITION BY snapshot_date
SELECT toDate(extract(_path, 'snapshot_date=([0-9-]+)')) AS snapshot_date, {{ rollup.select | join(", ") }}
FROM file('warehouse/{{ model.cumulated.name }}/*/*.parquet', Parquet)
WHERE {{ rollup.get("where", "true") }}
GROUP BY ALL
SETTINGS use_hive_partitioning = 0;
{% endfor %}
