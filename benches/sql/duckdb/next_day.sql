{% from "duckdb/snapshot.sql" import snapshot %}
-- Yesterday's files are the state, so nothing is written twice. list_prepend takes a new user's null as empty.
COPY (
    {% call snapshot(model) %}
    SELECT
        user_id,
        {% for metric in model.metrics %}
        list_prepend(coalesce(daily.{{ metric.name }}, 0), yesterday.{{ metric.array }}[:29]) AS {{ metric.array }},
        {% endfor %}
        list_prepend((daily.user_id IS NOT NULL)::INTEGER, yesterday.activity_array[:29]) AS activity_array
    FROM 'warehouse/{{ model.cumulated.name }}/snapshot_date={{ days[0] }}/*.parquet' AS yesterday
    FULL JOIN daily USING (user_id)
    {% endcall %}
) TO 'warehouse/{{ model.cumulated.name }}/snapshot_date={{ days[1] }}'
(FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, PER_THREAD_OUTPUT);
