-- Each user's whole life, newest day first, so that a snapshot is a slice. Spreading the active days
-- out by position is cheaper than an ordered list() over a grid of users and days.
CREATE TABLE history AS
WITH active_days AS (
    SELECT
        user_id,
        min(snapshot_date) AS first_day,
        {% for metric in model.metrics %}
        list({{ metric.name }}) AS {{ metric.name }},
        {% endfor %}
        list(DATE '{{ days[-1] }}' - snapshot_date) AS ages
    FROM daily
    GROUP BY user_id
), placed AS (
    -- Slot 1 is the zero that stands for an idle day.
    SELECT
        *,
        [coalesce(list_position(ages, age), 0) + 1 FOR age IN range(DATE '{{ days[-1] }}' - first_day + 1)] AS slots
    FROM active_days
)
SELECT
    user_id::{{ model.key_type }} AS user_id,
    first_day,
    {% for metric in model.metrics %}
    list_select([0::{{ metric.type }}] || {{ metric.name }}, slots) AS {{ metric.name }},
    {% endfor %}
    [(slot > 1)::INTEGER FOR slot IN slots] AS activity
FROM placed;

DROP TABLE daily;
