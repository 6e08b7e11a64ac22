WITH payments AS (
    SELECT DISTINCT * EXCLUDE ("at"), "at"::TIMESTAMPTZ AS time, time::DATE AS day, if(outcome = 'paid', amount, NULL) AS paid
    FROM read_ndjson('SAMPLES/payments/*')
), days AS (
    SELECT unnest(generate_series(min(day), max(day), INTERVAL 1 DAY))::DATE AS snapshot_date FROM payments
), known AS (
    SELECT *, snapshot_date - day AS age FROM days JOIN payments ON day <= snapshot_date
), by_category AS (
    SELECT
        customer_id, snapshot_date,
        map_from_entries(list((category, spend) ORDER BY category)) AS spend_by_category,
        first(category ORDER BY times DESC, latest DESC) AS top_category_30d
    FROM (
        SELECT customer_id, snapshot_date, category, sum(paid) AS spend, count(*) AS times, max(time) AS latest
        FROM known
        WHERE age < 30 AND paid IS NOT NULL AND category IS NOT NULL
        GROUP BY ALL
    )
    GROUP BY ALL
), by_day AS (
    SELECT customer_id, snapshot_date, count(*) FILTER (declines >= 2 AND merchants >= 2) AS card_testing_days_30d
    FROM (
        SELECT customer_id, snapshot_date, day, count_if(outcome = 'declined') AS declines, count(DISTINCT merchant) AS merchants
        FROM known
        WHERE age < 30
        GROUP BY ALL
    )
    GROUP BY ALL
), customers AS (
    SELECT
        customer_id, snapshot_date,
        list(age) AS ages,
        coalesce(list(age) FILTER (paid IS NOT NULL), []) AS paid_ages,
        min(age) < 1 AS is_daily_active,
        min(age) < 7 AS is_weekly_active,
        min(age) < 30 AS is_monthly_active,
        min(day) AS first_active_date,
        count(paid) FILTER (age < 3) AS purchases_3d,
        count(paid) FILTER (age < 14) AS purchases_14d,
        count(paid) FILTER (age < 30) AS purchases_30d,
        count(paid) AS purchases_total,
        max(day) FILTER (paid IS NOT NULL) AS purchases_last_date,
        coalesce(sum(paid) FILTER (age < 3), 0) AS spend_3d,
        coalesce(sum(paid) FILTER (age < 14), 0) AS spend_14d,
        coalesce(sum(paid) FILTER (age < 30), 0) AS spend_30d,
        coalesce(sum(paid), 0) AS spend_total,
        avg(paid) FILTER (age < 3) AS mean_amount_3d,
        avg(paid) FILTER (age < 14) AS mean_amount_14d,
        avg(paid) FILTER (age < 30) AS mean_amount_30d,
        avg(paid * paid) FILTER (age < 30) AS mean_square_30d,
        max(paid) FILTER (age < 30) AS max_amount_30d,
        quantile_disc(paid, 0.5) FILTER (age < 30) AS median_amount_30d,
        coalesce((list(paid ORDER BY time DESC) FILTER (paid IS NOT NULL))[:5], []) AS last_amounts,
        count(DISTINCT merchant) FILTER (age < 3) AS merchants_3d,
        count(DISTINCT merchant) FILTER (age < 14) AS merchants_14d,
        count(DISTINCT merchant) FILTER (age < 30) AS merchants_30d,
        count(DISTINCT device) FILTER (age < 30) AS devices_30d,
        count(DISTINCT device) AS devices_total,
        count(*) FILTER (age < 30 AND hour(time) < 6) AS at_night_30d,
        coalesce(sum(amount) FILTER (age < 30 AND outcome = 'refunded'), 0) AS refunded_30d,
        count(*) FILTER (age < 3 AND outcome = 'declined') AS declines_3d,
        count(*) FILTER (age < 14 AND outcome = 'declined') AS declines_14d,
        count(*) FILTER (age < 30 AND outcome = 'declined') AS declines_30d,
        max(age) AS tenure_days,
        min(age) FILTER (paid IS NOT NULL) AS days_since_purchase,
        coalesce(stddev_pop(paid) FILTER (age < 30), 0) AS stddev_amount_30d,
        count(paid) FILTER (age < 7) - count(paid) FILTER (age BETWEEN 7 AND 13) AS purchases_week_on_week,
        coalesce(sum(paid) FILTER (age < 30 AND category = 'travel'), 0) / sum(paid) FILTER (age < 30) AS travel_share_30d
    FROM known
    GROUP BY customer_id, snapshot_date
    HAVING min(age) <= 90
)
SELECT
    * EXCLUDE (ages, paid_ages, spend_by_category) REPLACE (coalesce(card_testing_days_30d, 0) AS card_testing_days_30d),
    [list_contains(ages, age)::INT FOR age IN range(least(tenure_days + 1, 14))] AS activity_array,
    [len([other FOR other IN paid_ages IF other = age]) FOR age IN range(least(tenure_days + 1, 14))] AS purchases_array,
    list_min([age FOR age IN range(tenure_days + 2) IF NOT list_contains(paid_ages, age)]) AS purchases_streak,
    coalesce(spend_by_category, MAP {}) AS spend_by_category_30d,
    ln(1 + spend_30d) AS log_spend_30d,
    10 * spend_3d / nullif(spend_30d, 0) AS spend_velocity,
    refunded_30d / nullif(spend_30d, 0) AS refund_rate_30d,
    last_amounts[1] / mean_amount_30d AS last_amount_to_mean
FROM customers
LEFT JOIN by_category USING (customer_id, snapshot_date)
LEFT JOIN by_day USING (customer_id, snapshot_date)
