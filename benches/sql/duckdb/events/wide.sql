SELECT
    "user".id AS user_id,
    event_type,
    event_time,
    context.device.os,
    properties.duration_ms,
    properties.scroll_pixels,
    properties.cart.items,
    properties.cart.amount
FROM read_ndjson({{ input | literal }}, columns = {
    "user": 'STRUCT(id UUID)',
    event_type: 'VARCHAR',
    event_time: 'TIMESTAMP',
    context: 'STRUCT(device STRUCT(os VARCHAR))',
    properties: 'STRUCT(duration_ms INTEGER, scroll_pixels INTEGER, cart STRUCT(items INTEGER, amount DECIMAL(10, 2)))'
})
