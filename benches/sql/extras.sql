-- Names each table whose extras differ from a recount. The snapshots' own columns are recounted for a sample of users.
{% set horizons = {"daily": 1, "weekly": 7, "monthly": 30} %}
{% for name, table in tables.items() %}
CREATE VIEW {{ name }} AS FROM read_parquet('warehouse/{{ table }}/*/*.parquet', hive_partitioning = true);
{% endfor %}

CREATE VIEW recounted_extras AS
WITH ages AS (
    SELECT sampled.snapshot_date, sampled.snapshot_date - daily.snapshot_date AS age, daily.* EXCLUDE (snapshot_date)
    FROM (SELECT user_id, snapshot_date FROM snapshots WHERE {{ sample }}) AS sampled
    JOIN daily ON daily.user_id = sampled.user_id AND daily.snapshot_date <= sampled.snapshot_date
)
SELECT
    snapshot_date - max(age)::INTEGER AS first_active_date,
    snapshot_date - min(age)::INTEGER AS last_active_date,
    count(*) FILTER (age < 7) AS days_active_7d,
    count(*) FILTER (age < 30) AS days_active_30d,
    {% for metric in model.metrics %}
    sum({{ metric.name }}) AS {{ metric.name }}_total,
    {% endfor %}
    sum(1::BIGINT << age) AS datelist_int,
    {% for horizon, days in horizons.items() %}
    CASE
        WHEN max(age) = 0 THEN 'new'
        WHEN bool_or(age BETWEEN 1 AND {{ days }}) THEN if(min(age) < {{ days }}, 'retained', 'churned')
        ELSE if(min(age) < {{ days }}, 'resurrected', 'stale')
    END AS {{ horizon }}_state,
    {% endfor %}
    user_id,
    snapshot_date
FROM ages
GROUP BY user_id, snapshot_date;

CREATE VIEW extras AS SELECT {{ extras | join(", ") }}, user_id, snapshot_date FROM snapshots WHERE {{ sample }};

CREATE VIEW recounted_summary AS
FROM (
    SELECT
        {% for horizon in horizons %}
        count(*) FILTER (is_{{ horizon }}_active) AS {{ horizon[0] }}au,
        {% for state in ["new", "retained", "resurrected", "churned"] %}
        count(*) FILTER ({{ horizon }}_state = '{{ state }}') AS {{ horizon }}_{{ state }},
        {% endfor %}
        {% endfor %}
        snapshot_date
    FROM snapshots
    GROUP BY snapshot_date
)
JOIN (
    SELECT
        {% for metric in model.metrics %}
        sum({{ metric.name }}) AS {{ metric.name }},
        {% endfor %}
        snapshot_date
    FROM daily
    GROUP BY snapshot_date
) USING (snapshot_date);

CREATE VIEW recounted_retention AS
SELECT
    first_active_date AS cohort_date,
    snapshot_date - first_active_date AS days_since,
    count(*) AS cohort_size,
    count(*) FILTER (is_daily_active) AS active,
    snapshot_date
FROM snapshots
GROUP BY first_active_date, snapshot_date;

-- Where the two agree, each row occurs exactly twice.
{% for name in ["extras", "summary", "retention"] %}
SELECT '{{ name }}'
FROM (SELECT *, count(*) AS copies FROM (FROM {{ name }} UNION ALL BY NAME FROM recounted_{{ name }}) GROUP BY ALL)
HAVING bool_and(copies = 2) IS NOT TRUE
{{ ";" if loop.last else "UNION ALL" }}
{% endfor %}
