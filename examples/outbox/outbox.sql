CREATE TABLE orders (
    id    bigint PRIMARY KEY,
    total numeric NOT NULL
);

-- 1,500 attempts, at most a minute apart, outlast a broker that is down for a day.
INSERT INTO due.handlers (name, kind, url, ordered, backoff, max_backoff, max_attempts, concurrency)
VALUES ('order_events', 'run', '${BROKER_URL}?exchange=shop&routing_key=orders', true, '1 second', '1 minute', 1500, 256);

-- Call this in the transaction that changes the order.
CREATE FUNCTION emit_order_event(order_id bigint, event text) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO due.tasks (handler, key, idempotency_key, payload)
    SELECT 'order_events', id, event || ':' || id, jsonb_build_object('event', event, 'total', total)
    FROM orders WHERE id = order_id
$$;
