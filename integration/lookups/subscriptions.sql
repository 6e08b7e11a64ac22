-- A month's revenue and its movements, by the plan that each customer had at the month's end.
WITH billed AS (
    SELECT customer_id, date_trunc('month', billed_at)::DATE AS month, sum(amount) AS amount
    FROM (
        SELECT DISTINCT * FROM read_csv('SAMPLES/invoices/*.csv', types = {amount: 'DECIMAL(12, 2)', billed_at: 'TIMESTAMPTZ'})
    )
    GROUP BY ALL
), spine AS (
    SELECT customer_id,
        unnest(generate_series(min(month), (SELECT max(month) FROM billed), INTERVAL 1 MONTH))::DATE AS month
    FROM billed
    GROUP BY customer_id
), months AS (
    SELECT
        customer_id,
        month,
        greatest(coalesce(amount, 0), 0) AS mrr,
        lag(mrr, 1, 0) OVER (PARTITION BY customer_id ORDER BY month) AS previous
    FROM spine LEFT JOIN billed USING (customer_id, month)
)
SELECT
    plan,
    count(*) FILTER (WHERE mrr > 0),
    sum(mrr),
    sum(CASE WHEN previous = 0 THEN mrr ELSE 0 END),
    sum(CASE WHEN previous > 0 AND mrr > previous THEN mrr - previous ELSE 0 END),
    sum(CASE WHEN mrr > 0 AND mrr < previous THEN previous - mrr ELSE 0 END),
    sum(CASE WHEN mrr = 0 THEN previous ELSE 0 END),
    month
FROM months
ASOF LEFT JOIN read_json('SAMPLES/plan_changes/*.jsonl', columns = {customer_id: 'BIGINT', plan: 'TEXT', changed_at: 'TIMESTAMPTZ'}) plans
    ON months.customer_id = plans.customer_id AND (month + INTERVAL 1 MONTH)::TIMESTAMPTZ > changed_at
WHERE mrr > 0 OR previous > 0
GROUP BY plan, month
