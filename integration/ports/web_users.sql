WITH events AS (
    SELECT DISTINCT
        event_id, email, sent_at AS time, 'web' AS platform, 'w' || session_id AS session, event = 'page_view' AS is_view,
        if(event = 'page_ping', 10, 0) AS seconds, geo.country,
        split_part(replace(url, 'https://shop.example', ''), '?', 1) AS page,
        nullif(regexp_extract(referrer, '//([^/]+)', 1), '') AS host,
        nullif(split_part(split_part(url, 'utm_source=', 2), '&', 1), '') AS source,
        nullif(split_part(split_part(url, 'utm_campaign=', 2), '&', 1), '') AS campaign
    FROM read_ndjson('SAMPLES/site_events/*', columns = {
        event_id: 'TEXT', event: 'TEXT', email: 'TEXT', session_id: 'TEXT', sent_at: 'TIMESTAMPTZ', url: 'TEXT',
        referrer: 'TEXT', user_agent: 'TEXT', geo: 'STRUCT(country TEXT)'})
    WHERE NOT contains(lower(coalesce(user_agent, '')), 'bot')
    UNION ALL BY NAME
    SELECT DISTINCT
        id, account AS email, epoch_ms(millis)::TIMESTAMPTZ AS time, 'app' AS platform, 'a' || session AS session,
        true AS is_view, seconds, screen AS page
    FROM read_ndjson('SAMPLES/app_screens/*')
    UNION ALL BY NAME
    SELECT DISTINCT order_id, buyer AS email, placed_at::TIMESTAMPTZ AS time, total::DECIMAL(12, 2) AS revenue
    FROM read_ndjson('SAMPLES/shop_orders/*')
    WHERE status = 'paid'
), days AS (
    SELECT unnest(generate_series(min(time::DATE), max(time::DATE), INTERVAL 1 DAY))::DATE AS snapshot_date FROM events
), users AS (
    SELECT
        md5(lower(email)) AS user_id,
        snapshot_date,
        min(time) AS first_seen_at,
        max(time) AS last_seen_at,
        date_trunc('month', min(day))::DATE AS cohort_month,
        min(age) AS days_since_seen,
        min(age) < 1 AS is_daily_active,
        min(age) < 7 AS is_weekly_active,
        min(age) < 30 AS is_monthly_active,
        count(DISTINCT day) FILTER (age < 30) AS days_active_30d,
        count(*) FILTER (is_view AND age < 7) AS views_7d,
        count(*) FILTER (is_view AND age < 30) AS views_30d,
        count(*) FILTER (is_view) AS views_total,
        coalesce(histogram(platform) FILTER (is_view AND age < 30), MAP {}) AS views_by_platform_30d,
        count(DISTINCT page) FILTER (is_view AND age < 30) AS pages_30d,
        count(DISTINCT session) FILTER (age < 7) AS sessions_7d,
        count(DISTINCT session) FILTER (age < 30) AS sessions_30d,
        count(DISTINCT session) AS sessions_total,
        coalesce(sum(seconds) FILTER (age < 30), 0)::INT8 AS engaged_seconds_30d,
        coalesce(sum(seconds), 0)::INT8 AS engaged_seconds_total,
        first(page ORDER BY time) FILTER (is_view) AS landing_page,
        first(host ORDER BY time) FILTER (is_view) AS first_referrer_host,
        first(source ORDER BY time) FILTER (is_view) AS first_utm_source,
        first(campaign ORDER BY time) FILTER (is_view) AS first_utm_campaign,
        arg_max(page, time) FILTER (is_view) AS last_page,
        arg_max(source, time) AS last_utm_source,
        arg_max(country, time) AS last_country,
        count(revenue) AS orders_total,
        max(day) FILTER (revenue IS NOT NULL) AS orders_last_date,
        coalesce(sum(revenue) FILTER (age < 30), 0) AS revenue_30d,
        coalesce(sum(revenue), 0) AS revenue_total,
        min(day) FILTER (revenue IS NOT NULL) - min(day) AS days_to_first_order
    FROM (SELECT *, time::DATE AS day, snapshot_date - day AS age FROM days JOIN events ON time::DATE <= snapshot_date)
    WHERE email IS NOT NULL
    GROUP BY user_id, snapshot_date
)
SELECT
    *,
    round(views_total / nullif(sessions_total, 0), 2) AS views_per_session,
    CASE
        WHEN first_utm_source IS NOT NULL THEN 'campaign'
        WHEN first_referrer_host IS NULL THEN 'direct'
        ELSE if(first_referrer_host LIKE 'search.%', 'search', 'referral')
    END AS first_channel
FROM users
