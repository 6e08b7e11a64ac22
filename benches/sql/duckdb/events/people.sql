SELECT coalesce(user_id, owner, visits.anonymous_id) AS user_id, event_type, event_time
FROM visits
LEFT JOIN (
    SELECT anonymous_id, arg_min(user_id, event_time) AS owner FROM visits WHERE user_id IS NOT NULL GROUP BY anonymous_id
) links ON links.anonymous_id = if(user_id IS NULL, visits.anonymous_id, NULL)
