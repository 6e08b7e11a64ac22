-- Each user's versions, in time order. The first is from before the events, and each later one has another plan.
{% set stretch = days * 86400000 // (versions - 1) %}
COPY (
    SELECT
        user_id,
        ['free', 'starter', 'team', 'business', 'enterprise'][1 + ((hash(user_id) % 5 + version) % 5)::INT] AS plan,
        'country-' || (hash(user_id, 1) % 50) AS country,
        strftime(
            TIMESTAMP '{{ start }}' + to_milliseconds((version - 1) * {{ stretch }}::BIGINT + (hash(user_id, version) % {{ stretch }})::BIGINT),
            '%Y-%m-%dT%H:%M:%S.%gZ'
        ) AS updated_at
    FROM range({{ users }}) AS users (user_id), range({{ versions }}) AS versions (version)
    ORDER BY updated_at
) TO {{ output | literal }} (FORMAT json);
