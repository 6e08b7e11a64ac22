-- Events of about 1 KB in time order, as a tracking library nests them. Users are drawn as `dayroll generate` does.
-- The fields that the model needs lie at the start, in the middle and at the end.
COPY (
    SELECT
        md5(i::VARCHAR)::UUID AS event_id,
        ['view', 'view', 'view', 'view', 'view', 'like', 'like', 'comment', 'share', 'purchase'][
            1 + (hash(i, 1) % 10)::INT
        ] AS event_type,
        strftime(
            TIMESTAMP '{{ start }}' + to_milliseconds(i * ({{ days }} * 86400000::BIGINT // {{ events }})),
            '%Y-%m-%dT%H:%M:%S.%gZ'
        ) AS event_time,
        {
            id: md5('user ' || person)::UUID,
            locale: ['en-GB', 'de-DE', 'pt-BR', 'ja-JP'][1 + (hash(person, 2) % 4)::INT],
            plan: ['free', 'team', 'business'][1 + (hash(person, 3) % 3)::INT],
            is_verified: hash(person, 4) % 2 = 0
        } AS "user",
        {
            session: {id: md5(person || ' ' || i // 5000)::UUID, step: hash(i, 5) % 40},
            page: {
                url: 'https://shop.example/catalogue/' || page || '?ref=' || md5(i || ' ref'),
                title: 'Article ' || page || ', in the "Home and garden" catalogue',
                referrer: 'https://search.example/results?q=' || hex(hash(i, 6))
            },
            device: {
                id: md5('device ' || person)::UUID,
                os: ['ios', 'android', 'windows', 'macos', 'linux'][1 + (hash(person, 7) % 5)::INT],
                screen: {width: 360 + hash(person, 8) % 2200, height: 640 + hash(person, 9) % 800, density: 2.5}
            },
            user_agent: 'Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/'
                || 100 + hash(person, 10) % 40 || '.0.0.0 Safari/537.36',
            location: {city: ['London', 'Köln', 'São Paulo', '東京'][1 + (hash(person, 2) % 4)::INT], region: NULL},
            campaign: {source: 'newsletter', medium: 'email', name: 'week-' || hash(i, 11) % 52}
        } AS context,
        {
            experiments: [{name: 'checkout', arm: hash(person, 12) % 2}, {name: 'ranking', arm: hash(person, 13) % 4}],
            tags: ['tag-' || hash(page, 14) % 100, 'tag-' || hash(page, 15) % 100, 'tag-' || hash(page, 16) % 100],
            duration_ms: hash(i, 17) % 60000,
            scroll_pixels: hash(i, 18) % 5000,
            cart: {currency: 'EUR', items: 1 + hash(i, 19) % 5, amount: (hash(i, 20) % 50000 / 100)::DECIMAL(10, 2)}
        } AS properties
    FROM (
        SELECT i, floor((hash(i) / 2 ** 64) ** 3 * {{ users }})::BIGINT AS person, hash(i, 0) % 5000 AS page
        FROM range({{ events }}) AS numbers (i)
    )
) TO {{ output | literal }} (FORMAT json);
