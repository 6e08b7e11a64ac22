SET enable_progress_bar = false;
SET preserve_insertion_order = false;

CREATE TABLE daily AS
SELECT
    user_id,
    {% for metric in model.metrics %}
    coalesce({{ metric.aggregate }}, 0)::{{ metric.type }} AS {{ metric.name }},
    {% endfor %}
    event_time::DATE AS snapshot_date
FROM (
{% include "duckdb/events/" ~ model.events ~ ".sql" %}
)
GROUP BY user_id, snapshot_date;

COPY (SELECT * REPLACE (user_id::{{ model.key_type }} AS user_id), true AS is_active_today FROM daily)
TO 'warehouse/{{ model.daily.name }}'
(FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, PARTITION_BY (snapshot_date), OVERWRITE_OR_IGNORE);
