SELECT
    user.id AS user_id,
    event_type,
    event_time,
    context.device.os AS os,
    properties.duration_ms AS duration_ms,
    properties.scroll_pixels AS scroll_pixels,
    properties.cart.items AS items,
    properties.cart.amount AS amount
FROM file({{ input | literal }}, JSONEachRow, $$
    user Tuple(id UUID),
    event_type String,
    event_time DateTime64(3, 'UTC'),
    context Tuple(device Tuple(os String)),
    properties Tuple(duration_ms Int32, scroll_pixels Int32, cart Tuple(items Int32, amount Decimal(10, 2)))
$$)
