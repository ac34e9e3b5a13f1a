-- The checker: a row for each kind of broken promise, with how often it broke and an example.
-- It trusts nothing that pgdue says of itself, and reads no table of the schema due.
WITH
    -- What should have been delivered: once, or several times under one id.
    owed (type, key, set_for) AS (
        SELECT 'warehouse', id::text, NULL::timestamptz FROM orders WHERE status = 'cancelled'
        UNION ALL SELECT 'receipt', order_id::text, NULL FROM payments
        UNION ALL SELECT 'appointment', id::text, at FROM appointments
        UNION ALL SELECT 'tick', '', generate_series(date_trunc('second', opened) + '1 second', closed, '1 second') FROM trading),
    heard AS (
        SELECT type, key, CASE WHEN type NOT IN ('warehouse', 'receipt') THEN set_for END AS set_for,
               count(DISTINCT id) AS ids, bool_or(accepted) AS accepted
        FROM webhooks GROUP BY 1, 2, 3),
    spent AS (
        SELECT product, customer, price, status <> 'cancelled' AS kept, status = 'paid' AS rewarded FROM orders),
    broken (promise, example) AS (
        SELECT 'an overdue order was not cancelled', orders::text FROM orders WHERE status = 'unpaid'
        UNION ALL
        SELECT 'a paid order was cancelled', orders::text FROM orders JOIN payments ON order_id = id WHERE status <> 'paid'
        UNION ALL
        SELECT 'an order was cancelled before its deadline', orders::text FROM orders WHERE cancelled_at < deadline
        UNION ALL
        SELECT 'stock does not add up', products::text FROM products
        LEFT JOIN (SELECT product, count(*) FILTER (WHERE kept) AS sold FROM spent GROUP BY 1) AS s ON product = id
        WHERE stock <> -coalesce(sold, 0)
        UNION ALL
        SELECT 'a balance does not add up', customers::text FROM customers
        LEFT JOIN (SELECT customer, sum(rewarded::int - kept::int * price) AS net FROM spent GROUP BY 1) AS s ON customer = id
        WHERE balance <> coalesce(net, 0)
        UNION ALL
        SELECT 'a chain did not end exactly once', concat('order ', id, ' was archived ', coalesce(times, 0), ' times') FROM orders
        LEFT JOIN (SELECT order_id, count(*) AS times FROM archived GROUP BY 1) AS a ON order_id = id
        WHERE coalesce(times, 0) <> (status = 'cancelled')::int
        UNION ALL
        SELECT 'a delivery was lost', lost::text
        FROM (TABLE owed EXCEPT SELECT type, key, set_for FROM heard WHERE accepted) AS lost
        UNION ALL
        SELECT 'a delivery was never asked for', stray::text
        FROM (SELECT type, key, set_for FROM heard WHERE type <> 'tick' EXCEPT TABLE owed EXCEPT TABLE asked) AS stray
        UNION ALL
        SELECT 'a delivery came early', webhooks::text FROM webhooks WHERE arrived < set_for
        UNION ALL
        SELECT 'a delivery was repeated under another id', heard::text FROM heard WHERE ids > 1
        UNION ALL
        SELECT 'two deliveries shared an id', id FROM webhooks GROUP BY id HAVING min(type || key) <> max(type || key)
        UNION ALL
        SELECT 'a transaction of the application failed', f::text FROM failures f
        WHERE NOT (sqlstate = '40001' AND isolation <> 'read committed')
          AND NOT (sqlstate IN ('', '57P01', '57P02', '57P03')
                   AND EXISTS (SELECT FROM outages WHERE began <= failed AND connected <= ended)))
SELECT promise, count(*), min(example) FROM broken GROUP BY 1 ORDER BY 1
