{% include "clickhouse/settings.sql" %}

{% set count = days | length %}
{# An aggregate of each day's values, newest day first. #}
{% macro by_day(function, values, ages="ages") %}
arrayReduce('{{ function }}Resample(0, {{ count }}, 1)', {{ values }}, {{ ages }})
{%- endmacro %}
{# Element i + 1 is the sum of the i newest days, so a window's sum is one subtraction. #}
{% macro running(values, type="Int32") %}
CAST(arrayPushFront(arrayCumSum({{ values }}), 0) AS Array({{ type }}))
{%- endmacro %}
{% macro in_window(sums, age, window) %}
({{ sums }}[{{ [age + window, count] | min + 1 }}] - {{ sums }}[{{ age + 1 }}])
{%- endmacro %}
{% macro bits(test, arrays) %}
arraySum((age, {{ arrays }}) -> bitShiftLeft(toInt64({{ test }}), age), range({{ count }}), {{ arrays }})
{%- endmacro %}

-- An event is one integer: 6 bits for its age in days, 2 for its action, 27 for its time of day and 16 for its page.
CREATE TABLE lives ENGINE = Memory AS
SELECT
    user_id,
    groupArray(
        bitShiftLeft(toUInt64(toDate('{{ days[-1] }}') - toDate(event_time)), 45)
        + bitShiftLeft(toUInt64(event_type), 43)
        + bitShiftLeft(toUInt64(toUnixTimestamp64Milli(event_time) % 86400000), 16)
        + toUInt16(substring(page, 4))
    ) AS events
FROM file({{ input | literal }}, JSONEachRow, $$
    user_id Int64, event_time DateTime64(3, 'UTC'), page String,
    event_type Enum8({% for action in actions %}'{{ action }}' = {{ loop.index0 }}{{ ", " if not loop.last }}{% endfor %})$$)
GROUP BY user_id
SETTINGS max_block_size = 4096;

-- Each column over each user's whole life, newest day first, so that a snapshot only picks and slices.
CREATE TABLE history ENGINE = Memory AS
WITH
    arraySort(events) AS sorted,
    arrayMap(event -> toUInt8(bitShiftRight(event, 45)), sorted) AS ages,
    arrayMap(event -> toUInt8(bitAnd(bitShiftRight(event, 43), 3)), sorted) AS kinds,
    arrayMap(event -> toUInt32(bitAnd(bitShiftRight(event, 16), 0x7FFFFFF)), sorted) AS times,
    CAST(sorted AS Array(UInt16)) AS depths,
    {{ by_day("count", "ages") }} AS counts,
    {{ running("counts") }} AS offsets,
    {% for action in actions %}
    arrayMap(kind -> kind = {{ loop.index0 }}, kinds) AS is_{{ action }},
    {{ by_day("sum", "is_" ~ action) }} AS {{ action }}s,
    {{ by_day("max", "arrayMap((time, is) -> time * is, times, is_" ~ action ~ ")") }} AS last_{{ action }},
    {% endfor %}
    -- A page counts for the snapshots in whose window this visit is its newest. Those are a range, so the distinct
    -- counts are the running sum of where ranges start, less that of where they end.
    arraySort(arrayMap((depth, age) -> toInt32(depth * 64 + age), depths, ages)) AS visits,
    arrayPushFront(arrayPopBack(visits), toInt32(-64)) AS newer_visits,
    arrayMap(visit -> toInt16(bitAnd(visit, 63)), visits) AS visit_ages,
    arrayMap(
        (visit, newer) -> toInt16(if(bitXor(visit, newer) BETWEEN 0 AND 63, bitAnd(newer, 63) + 1, 0)), visits, newer_visits
    ) AS firsts,
    {% for window in (1,) + windows %}
    arrayMap((first, age) -> toUInt8(greatest(first, age - {{ window - 1 }})), firsts, visit_ages) AS starts_{{ window }},
    CAST(arrayMap(
        (started, ended) -> started - ended,
        arrayCumSum({{ by_day("count", "ages", "starts_" ~ window) }}),
        arrayPopBack(offsets)
    ) AS Array(Int32)) AS distinct_{{ window }},
    {% endfor %}
    ages[-1] + 1 AS lifetime
SELECT
    user_id,
    toDate('{{ days[-1] }}') - ages[-1] AS first_day,
    arrayResize(arrayMap(count -> count > 0, counts), lifetime) AS activity,
    CAST(arrayResize(likes, lifetime) AS Array(Int32)) AS daily_likes,
    arrayResize(distinct_1, lifetime) AS daily_pages,
    offsets AS event_sums,
    {{ running(by_day("sum", "depths"), "Int64") }} AS depth_sums,
    {% for action in actions %}
    {{ running(action ~ "s") }} AS {{ action }}_sums,
    {% endfor %}
    {% for window in windows %}
    distinct_{{ window }} AS pages_{{ window }},
    arrayReduceInRanges(
        'quantileExactLow(0.5)',
        arrayZip(
            arrayMap(start -> start + 1, arrayPopBack(offsets)),
            arrayMap(
                (start, end) -> toUInt32(end - start),
                arrayPopBack(offsets),
                arrayResize(arraySlice(offsets, {{ window + 1 }}), {{ count }}, offsets[-1])
            )
        ),
        depths
    ) AS medians_{{ window }},
    {% endfor %}
    arrayReverseFill((mode, is) -> is, arrayMap(
        ({% for action in actions %}{{ action }}_count, {{ action }}_time{{ ", " if not loop.last }}{% endfor %}) -> toUInt8(1 + bitAnd(greatest(
            {% for action in actions %}
            bitShiftLeft({{ action }}_count, 32) + {{ action }}_time * 4 + {{ loop.index0 }}{{ "," if not loop.last }}
            {% endfor %}
        ), 3)),
        {% for action in actions %}{{ action }}s, last_{{ action }}{{ ", " if not loop.last }}{% endfor +%}
    ), arrayMap(count -> count > 0, counts)) AS modes,
    {{ bits("distinct_1 >= 3", "distinct_1") }} AS browsed,
    {{ bits("likes >= 1 AND distinct_1 >= 2", "likes, distinct_1") }} AS engaged
FROM lives;

DROP TABLE lives;

{% for day in days %}
{% set age = loop.revindex0 %}
INSERT INTO FUNCTION file('warehouse/users/snapshot_date={{ day }}/data.parquet', Parquet)
WITH
    {% for window in windows %}
    {{ in_window("event_sums", age, window) }} AS events_{{ window }}d,
    {% endfor %}
    {{ actions | list }} AS names
SELECT
    user_id,
    toBool(activity[{{ age + 1 }}]) AS is_daily_active,
    toBool(events_7d > 0) AS is_weekly_active,
    toBool(events_30d > 0) AS is_monthly_active,
    arraySlice(activity, {{ age + 1 }}, 30) AS activity_array,
    arraySlice(daily_likes, {{ age + 1 }}, 30) AS likes_array,
    arraySlice(daily_pages, {{ age + 1 }}, 30) AS pages_array,
    {% for window in windows %}
    {{ in_window("like_sums", age, window) }} AS likes_{{ window }}d,
    pages_{{ window }}[{{ age + 1 }}] AS pages_{{ window }}d,
    {{ in_window("depth_sums", age, window) }} / nullIf(events_{{ window }}d, 0) AS mean_depth_{{ window }}d,
    if(events_{{ window }}d > 0, toFloat64(medians_{{ window }}[{{ age + 1 }}]), NULL) AS median_depth_{{ window }}d,
    mapFilter((action, count) -> count > 0, map(
        {% for action in actions %}
        '{{ action }}', {{ in_window(action ~ "_sums", age, window) }}{{ "," if not loop.last }}
        {% endfor %}
    )) AS actions_{{ window }}d,
    {% endfor %}
    names[modes[{{ age + 1 }}]] AS usual_action,
    {% for test in tests %}
    bitShiftRight({{ test }}, {{ age }}) AS {{ test }}_bits,
    bitCount(bitXor({{ test }}_bits, {{ test }}_bits + 1)) - 1 AS {{ test }}_streak,
    {% endfor %}
    likes_30d / nullIf(pages_30d, 0) AS likes_per_page,
    bitCount(bitAnd(browsed_bits, 127)) AS days_browsed
FROM history
WHERE first_day <= '{{ day }}';
{% endfor %}
