WITH pings AS (
    SELECT DISTINCT *, received_at::DATE AS day
    FROM read_ndjson('SAMPLES/pings/*', columns = {
        ping_id: 'TEXT', client_id: 'TEXT', received_at: 'TIMESTAMPTZ', profile_created_on: 'DATE', country: 'TEXT',
        channel: 'TEXT', os: 'TEXT', app_version: 'TEXT', is_default_browser: 'BOOL', active_seconds: 'INT8',
        uris: 'INT8', searches: 'INT8', devtools_opens: 'INT8'})
), modes AS (
    SELECT client_id, day, name, first(value ORDER BY times DESC, latest DESC, value DESC) AS value
    FROM (
        SELECT client_id, day, name, value, count(*) AS times, max(received_at) AS latest
        FROM (SELECT * REPLACE (nullif(country, '??') AS country, is_default_browser::TEXT AS is_default_browser) FROM pings)
        UNPIVOT (value FOR name IN (country, channel, os, app_version, is_default_browser))
        GROUP BY ALL
    )
    GROUP BY ALL
), daily AS (
    SELECT
        client_id, day,
        coalesce(sum(uris), 0) AS uris,
        coalesce(sum(active_seconds), 0) AS seconds,
        coalesce(sum(searches), 0) AS searches,
        coalesce(sum(uris) > 0 AND sum(active_seconds) > 0, false) AS is_active,
        bool_or(devtools_opens > 0) AS opened_dev_tools,
        bool_or(profile_created_on = day) AS created_profile
    FROM pings
    GROUP BY ALL
), days AS (
    SELECT unnest(generate_series(min(day), max(day), INTERVAL 1 DAY))::DATE AS snapshot_date FROM daily
), attributes AS (
    SELECT
        client_id, snapshot_date,
        arg_max(value, day) FILTER (name = 'country') AS country,
        arg_max(value, day) FILTER (name = 'channel') AS channel,
        arg_max(value, day) FILTER (name = 'os') AS os,
        arg_max(value, day) FILTER (name = 'app_version') AS app_version,
        (arg_max(value, day) FILTER (name = 'is_default_browser'))::BOOL AS is_default_browser
    FROM days JOIN modes ON day <= snapshot_date
    GROUP BY ALL
), clients AS (
    SELECT
        client_id, snapshot_date,
        min(day) AS first_seen_date,
        bit_or(bit) AS days_seen_bits,
        bit_or(if(is_active, bit, 0)) AS days_active_bits,
        bit_or(if(uris >= 5, bit, 0)) AS days_visited_5_uri_bits,
        bit_or(if(opened_dev_tools, bit, 0)) AS days_opened_dev_tools_bits,
        bit_or(if(created_profile, bit, 0)) AS days_created_profile_bits,
        min(age) AS days_since_seen,
        min(age) FILTER (age < 28 AND uris >= 5) AS days_since_visited_5_uri,
        min(age) FILTER (age < 28 AND opened_dev_tools) AS days_since_opened_dev_tools,
        bool_or(age = 0) AS is_dau,
        bool_or(age < 7) AS is_wau,
        count(*) FILTER (age < 7) AS seen_days_7d,
        count(*) FILTER (age < 28) AS seen_days_28d,
        count(*) FILTER (is_active AND age = newer_active_days) AS active_streak,
        bool_or(age < 7) AND bool_or(age BETWEEN 7 AND 13) AS is_retained_from_last_week,
        ['idle', 'infrequent', 'casual', 'regular', 'core'][
            1 + len([least FOR least IN [1, 7, 14, 21] IF count(*) FILTER (is_active AND age < 28) >= least])
        ] AS activity_segment,
        arg_max(uris, day)::INT8 AS uri_count_sum,
        arg_max(seconds, day) / 3600 AS active_hours_sum,
        arg_max(searches, day)::INT8 AS search_count_sum,
        (sum(searches) FILTER (age < 28))::INT8 AS searches_28d
    FROM (
        SELECT
            *,
            snapshot_date - day AS age,
            if(age < 28, 1 << least(age, 28), 0) AS bit,
            count(*) FILTER (is_active) OVER (PARTITION BY client_id, snapshot_date ORDER BY day DESC) - 1 AS newer_active_days
        FROM days JOIN daily ON day <= snapshot_date
    )
    GROUP BY client_id, snapshot_date
    HAVING min(age) < 28
)
SELECT *, try_cast(split_part(app_version, '.', 1) AS INT8) AS major_version
FROM clients LEFT JOIN attributes USING (client_id, snapshot_date)
