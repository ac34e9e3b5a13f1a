CREATE TABLE orders (
    id         bigint PRIMARY KEY,
    payment_id text NOT NULL,
    status     text NOT NULL DEFAULT 'unpaid'
);

INSERT INTO due.handlers (name, kind, target, when_status, url, secret, data)
VALUES ('close_payment', 'remind', 'orders', '{unpaid}',
        '${APP_URL}/close-payment', 'APP', $$jsonb_build_object('payment_id', payment_id)$$);

INSERT INTO due.handlers (name, kind, target, when_status, set_status)
VALUES ('cancel_order', 'cancel', 'orders', '{unpaid}', 'cancelled');

INSERT INTO due.handlers (name, kind, url, secret)
VALUES ('tell_warehouse', 'run', '${APP_URL}/warehouse', 'APP');

-- The deadline starts the chain, and each step starts the next only by ending done.
INSERT INTO due.timers (handler, delay) VALUES ('close_payment', '30 minutes');

INSERT INTO due.subscriptions (topic, handler)
VALUES ('due.close_payment.done', 'cancel_order'),
       ('due.cancel_order.done', 'tell_warehouse');
