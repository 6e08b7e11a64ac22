-- Each user's whole life, newest day first, so that a snapshot is a slice.
-- sumWithOverflow keeps its argument's width, and each element is the sum of at most one value.
{% set spread = "sumWithOverflowResample(0, " ~ days | length ~ ", 1)" %}
CREATE TABLE history ENGINE = Memory AS
WITH toUInt32(toDate('{{ days[-1] }}') - snapshot_date) AS age, max(age) + 1 AS lifetime
SELECT
    CAST(daily.user_id AS {{ model.key_type }}) AS user_id,
    min(snapshot_date) AS first_day,
    {% for metric in model.metrics %}
    arrayResize({{ spread }}(daily.{{ metric.name }}, age), lifetime) AS {{ metric.name }},
    {% endfor %}
    arrayResize({{ spread }}(toUInt8(1), age), lifetime) AS activity
FROM daily
GROUP BY daily.user_id;

DROP TABLE daily;
