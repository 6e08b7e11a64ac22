{% from "duckdb/snapshot.sql" import slices, snapshot %}
{% include "duckdb/daily.sql" %}
{% include "duckdb/history.sql" %}

-- An ASOF join sorts both sides, so it is made once, and without the arrays.
CREATE TABLE looked_up AS
SELECT user_id, day, plan, country
FROM (
    SELECT user_id, day::DATE AS day, day + INTERVAL 1 DAY - INTERVAL 1 MICROSECOND AS instant
    FROM history, generate_series(DATE '{{ days[0] }}', DATE '{{ days[-1] }}', INTERVAL 1 DAY) AS days (day)
    WHERE first_day <= day
)
ASOF LEFT JOIN (
    SELECT user_id, plan, country, updated_at AS instant
    FROM read_ndjson({{ profiles | literal }}, columns = {user_id: 'BIGINT', plan: 'VARCHAR', country: 'VARCHAR', updated_at: 'TIMESTAMP'})
) USING (user_id, instant)
ORDER BY day;

{% for day in days %}
COPY (
    {% call snapshot(model) %}
    SELECT plan, country, {{ slices(model, loop.revindex0) }}
    FROM history JOIN looked_up USING (user_id)
    WHERE day = DATE '{{ day }}'
    {% endcall %}
) TO 'warehouse/{{ model.cumulated.name }}/snapshot_date={{ day }}'
(FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, PER_THREAD_OUTPUT);
{% endfor %}

{% for rollup in rollups %}
COPY (
    SELECT snapshot_date, {{ rollup.select | join(", ") }}
    FROM 'warehouse/{{ model.cumulated.name }}/*/*.parquet'
    WHERE {{ rollup.get("where", "true") }}
    GROUP BY ALL
) TO 'warehouse/{{ rollup.table }}' (FORMAT parquet, COMPRESSION zstd, PARTITION_BY (snapshot_date));
{% endfor %}
