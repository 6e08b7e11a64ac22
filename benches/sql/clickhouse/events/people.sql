SELECT signed_in AS user_id, event_type, event_time FROM visits WHERE signed_in != ''
UNION ALL
SELECT if(owner = '', anonymous_id, owner) AS user_id, event_type, event_time
FROM (SELECT * FROM visits WHERE signed_in = '') AS anonymous
ANY LEFT JOIN (
    SELECT anonymous_id, argMin(signed_in, event_time) AS owner FROM visits WHERE signed_in != '' GROUP BY anonymous_id
) AS links USING anonymous_id
