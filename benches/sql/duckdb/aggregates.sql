SET enable_progress_bar = false;
SET preserve_insertion_order = false;

{% set count = days | length %}
{% macro in_window(values, age, window) %}
list_sum({{ values }}[{{ age + 1 }} : {{ age + window }}])::BIGINT
{%- endmacro %}

CREATE TYPE action AS ENUM {{ actions }};

CREATE TABLE events AS
SELECT
    user_id,
    (DATE '{{ days[-1] }}' - event_time::DATE)::TINYINT AS age,
    event_type::action AS action,
    (epoch_ms(event_time) % 86400000)::INTEGER AS millis,
    page[4:]::SMALLINT AS depth
FROM read_ndjson(
    {{ input | literal }},
    columns = {user_id: 'BIGINT', event_type: 'VARCHAR', event_time: 'TIMESTAMP', page: 'VARCHAR'}
);

-- Few visits are to a page that the user has seen before. So a window's distinct pages are its events, less the pairs
-- of one page's successive visits that lie in it.
CREATE TABLE repeats AS
WITH pairs AS (
    SELECT user_id, age, lag(age) OVER (PARTITION BY user_id, depth ORDER BY age) AS newer FROM events
), counted AS (
    SELECT user_id, age, newer, count(*) AS pairs FROM pairs WHERE age - newer < {{ windows | max }} GROUP BY ALL
)
SELECT
    user_id,
    snapshot::TINYINT AS age,
    {% for window in (1,) + windows %}
    coalesce(sum(pairs) FILTER (age - snapshot < {{ window }}), 0)::INTEGER AS repeats_{{ window }},
    {% endfor %}
FROM (SELECT *, unnest(range(greatest(age - {{ windows | max - 1 }}, 0), newer + 1)) AS snapshot FROM counted)
GROUP BY user_id, snapshot;

CREATE TABLE daily AS
SELECT * EXCLUDE ({% for window in (1,) + windows %}repeats_{{ window }}, {% endfor %}), events - coalesce(repeats_1, 0) AS pages
FROM (
    SELECT
        user_id,
        age,
        count(*)::INTEGER AS events,
        {% for action in actions %}
        count(*) FILTER (action = '{{ action }}')::INTEGER AS {{ action }}s,
        {% endfor %}
        sum(depth)::INTEGER AS depth,
        (greatest(
            {% for action in actions %}
            ({{ action }}s::BIGINT << 32) + 4 * max(millis) FILTER (action = '{{ action }}') + {{ loop.index0 }}{{ "," if not loop.last }}
            {% endfor %}
        ) & 3)::TINYINT AS mode
    FROM events
    GROUP BY user_id, age
)
LEFT JOIN repeats USING (user_id, age);

-- Each user's whole life, newest day first, so that a snapshot only picks and slices.
CREATE TABLE history AS
WITH active_days AS (
    SELECT
        user_id,
        max(age) AS oldest,
        list(age) AS ages,
        {% for name in ["events", "pages", "depth", "mode"] %}
        list({{ name }}) AS {{ name }},
        {% endfor %}
        {% for action in actions %}
        list({{ action }}s) AS {{ action }}s,
        {% endfor %}
        bit_or(1::BIGINT << age) AS active,
        bit_or((pages >= 3)::BIGINT << age) AS browsed,
        bit_or((likes >= 1 AND pages >= 2)::BIGINT << age) AS engaged
    FROM daily
    GROUP BY user_id
), placed AS (
    -- Slot 1 is the zero that stands for an idle day.
    SELECT *, [coalesce(list_position(ages, age), 0) + 1 FOR age IN range(oldest + 1)] AS slots FROM active_days
), depths AS (
    SELECT user_id, [(visit & 65535)::SMALLINT FOR visit IN list_sort(list((age::INTEGER << 16) + depth))] AS depths
    FROM events
    GROUP BY user_id
), repeated AS (
    SELECT
        user_id,
        list(age) AS repeat_ages,
        {% for window in windows %}
        list(repeats_{{ window }}) AS repeats_{{ window }},
        {% endfor %}
    FROM repeats
    GROUP BY user_id
)
SELECT
    * EXCLUDE (ages, slots) REPLACE (
        {% for name in ["events", "pages", "depth", "mode"] %}
        list_select([0] || {{ name }}, slots) AS {{ name }},
        {% endfor %}
        {% for action in actions %}
        list_select([0] || {{ action }}s, slots) AS {{ action }}s,
        {% endfor %}
    ),
    [(slot > 1)::INTEGER FOR slot IN slots] AS activity
FROM placed
JOIN depths USING (user_id)
LEFT JOIN repeated USING (user_id);

DROP TABLE events;
DROP TABLE daily;

{% for day in days %}
{% set age = loop.revindex0 %}
COPY (
    SELECT
        user_id,
        (active >> {{ age }}) & 1 = 1 AS is_daily_active,
        events_7 > 0 AS is_weekly_active,
        events_30 > 0 AS is_monthly_active,
        activity[{{ age + 1 }} : {{ age + 30 }}] AS activity_array,
        likes[{{ age + 1 }} : {{ age + 30 }}] AS likes_array,
        pages[{{ age + 1 }} : {{ age + 30 }}] AS pages_array,
        {% for window in windows %}
        like_{{ window }} AS likes_{{ window }}d,
        events_{{ window }} - coalesce(repeats_{{ window }}[list_position(repeat_ages, {{ age }})], 0) AS pages_{{ window }}d,
        {{ in_window("depth", age, window) }} / nullif(events_{{ window }}, 0) AS mean_depth_{{ window }}d,
        list_aggregate(depths[newer + 1 : newer + events_{{ window }}], 'quantile_disc', 0.5)::DOUBLE AS median_depth_{{ window }}d,
        map_from_entries([entry FOR entry IN [
            {% for action in actions %}
            ('{{ action }}', {{ action }}_{{ window }}),
            {% endfor %}
        ] IF entry[2] > 0]) AS actions_{{ window }}d,
        {% endfor %}
        {{ actions | list }}[mode[{{ age }} + bit_count(xor(active >> {{ age }}, (active >> {{ age }}) - 1))] + 1] AS usual_action,
        {% for test in tests %}
        {{ test }} >> {{ age }} AS {{ test }}_bits,
        bit_count(xor({{ test }}_bits, {{ test }}_bits + 1)) - 1 AS {{ test }}_streak,
        {% endfor %}
        likes_30d / nullif(pages_30d, 0) AS likes_per_page,
        bit_count(browsed_bits & 127) AS days_browsed
    FROM (
        SELECT
            *,
            {% for window in windows %}
            {% for action in actions %}
            {{ in_window(action ~ "s", age, window) }} AS {{ action }}_{{ window }},
            {% endfor %}
            {% for action in actions %}{{ action }}_{{ window }}{{ " + " if not loop.last }}{% endfor %} AS events_{{ window }},
            {% endfor %}
            coalesce({{ in_window("events", 0, age) }}, 0) AS newer
        FROM history
        WHERE oldest >= {{ age }}
    )
) TO 'warehouse/users/snapshot_date={{ day }}'
(FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, PER_THREAD_OUTPUT);
{% endfor %}
