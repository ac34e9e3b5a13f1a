-- The shop as it was before pgdue.
CREATE TABLE products (id bigint PRIMARY KEY, stock integer NOT NULL CHECK (stock >= 0));
CREATE TABLE users (id bigint PRIMARY KEY, balance numeric NOT NULL CHECK (balance >= 0));
CREATE TABLE coupons (id bigint PRIMARY KEY, used boolean NOT NULL DEFAULT false);
CREATE TABLE orders (
    id           bigint PRIMARY KEY,
    user_id      bigint  NOT NULL REFERENCES users,
    product_id   bigint  NOT NULL REFERENCES products,
    quantity     integer NOT NULL,
    coupon_id    bigint  REFERENCES coupons,
    balance_used numeric NOT NULL DEFAULT 0,
    pay_status   integer NOT NULL DEFAULT 0, -- 0 unpaid, 1 paid
    order_status integer NOT NULL DEFAULT 0, -- 0 open, 1 shipped, 2 cancelled
    cancelled_at timestamptz
);

-- False means that the order was cancelled first: refund the payment.
CREATE FUNCTION pay_order(order_id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE orders SET pay_status = 1 WHERE id = order_id AND order_status <> 2;
    RETURN FOUND;
END $$;

-- Runs in the transaction that cancels the order, so it runs once.
CREATE FUNCTION release_order(order_id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    o orders;
BEGIN
    SELECT * INTO o FROM orders WHERE id = order_id;
    UPDATE products SET stock = stock + o.quantity WHERE id = o.product_id;
    UPDATE coupons SET used = false WHERE id = o.coupon_id;
    UPDATE users SET balance = balance + o.balance_used WHERE id = o.user_id;
END $$;

INSERT INTO due.handlers (name, kind, target, status_column, when_status, condition, url, secret, data)
VALUES ('remind_unpaid', 'remind', 'orders', 'order_status', '{0}', 'pay_status = 0',
        '${APP_URL}/remind', 'APP', $$jsonb_build_object('user_id', user_id)$$);

INSERT INTO due.handlers (name, kind, target, status_column, when_status, condition, set_status, also_set, call)
VALUES ('cancel_unpaid', 'cancel', 'orders', 'order_status', '{0}', 'pay_status = 0',
        '2', 'cancelled_at = now()', 'release_order');

INSERT INTO due.timers (handler, delay) VALUES ('remind_unpaid', '15 minutes'), ('cancel_unpaid', '30 minutes');
