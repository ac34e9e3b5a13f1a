-- The application that every system works for. KEY_TYPE stands for the type of an order's id.

CREATE TABLE products (
    id    integer PRIMARY KEY,
    stock bigint NOT NULL DEFAULT 0,
    sold  bigint NOT NULL DEFAULT 0
);

CREATE TABLE orders (
    id         KEY_TYPE PRIMARY KEY,
    n          integer NOT NULL,
    product_id integer NOT NULL DEFAULT 0,
    quantity   integer NOT NULL DEFAULT 1,
    status     text NOT NULL DEFAULT 'unpaid',
    note       text
);

-- When each task started.
CREATE TABLE stamps (key bigint NOT NULL, at timestamptz NOT NULL);

CREATE FUNCTION noop() RETURNS void LANGUAGE plpgsql AS 'BEGIN END';

CREATE FUNCTION stamp(task_key bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO stamps VALUES (task_key, clock_timestamp());
END $$;

CREATE FUNCTION release_stock(order_id KEY_TYPE) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE products p SET stock = stock + o.quantity FROM orders o WHERE o.id = order_id AND p.id = o.product_id;
END $$;

CREATE FUNCTION release_stock_or_fail(order_id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF mod(order_id, 10) = 9 THEN
        RAISE 'order % cannot be released', order_id;
    END IF;
    UPDATE products p SET stock = stock + o.quantity FROM orders o WHERE o.id = order_id AND p.id = o.product_id;
END $$;

-- Lets a peer keep its batch when some orders fail. Returns those.
CREATE FUNCTION cancel_each(ids bigint[]) RETURNS TABLE (key text) LANGUAGE plpgsql AS $$
DECLARE
    order_id bigint;
BEGIN
    FOR order_id IN SELECT id FROM orders WHERE id = ANY (ids) AND status = 'unpaid' ORDER BY product_id LOOP
        BEGIN
            UPDATE orders SET status = 'cancelled' WHERE id = order_id AND status = 'unpaid';
            IF FOUND THEN
                PERFORM release_stock_or_fail(order_id);
            END IF;
        EXCEPTION WHEN raise_exception THEN
            key := order_id;
            RETURN NEXT;
        END;
    END LOOP;
END $$;
