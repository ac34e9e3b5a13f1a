-- The shop. Each function below the definitions is one transaction of the application's.

CREATE TABLE products (id int PRIMARY KEY, stock bigint NOT NULL DEFAULT 0);
CREATE TABLE customers (id int PRIMARY KEY, balance bigint NOT NULL DEFAULT 0);
INSERT INTO products SELECT generate_series(0, 499);
INSERT INTO customers SELECT generate_series(0, 4999);

CREATE TABLE orders (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    product      int         NOT NULL,
    customer     int         NOT NULL,
    price        int         NOT NULL,
    status       text        NOT NULL DEFAULT 'unpaid',
    deadline     timestamptz NOT NULL,
    -- The deadline again where timers keep it, and null where the shop writes the task itself.
    -- A payment leaves such a task in place, for the status check to stop.
    timed        timestamptz,
    cancelled_at timestamptz
);
CREATE INDEX ON orders (deadline) WHERE status = 'unpaid';
CREATE TABLE payments (order_id bigint NOT NULL);
CREATE TABLE archived (order_id bigint NOT NULL);

CREATE TABLE appointments (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at timestamptz NOT NULL, task bigint);
CREATE INDEX ON appointments (at);

-- Every time for which the shop has ever asked for a reminder or an appointment.
CREATE TABLE asked (type text, key text, at timestamptz);

CREATE FUNCTION release(order_id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    o orders := (SELECT orders FROM orders WHERE id = order_id);
BEGIN
    -- The opposite order to place's, which invites a deadlock.
    UPDATE customers SET balance = balance + o.price WHERE id = o.customer;
    UPDATE products SET stock = stock + 1 WHERE id = o.product;
END $$;

CREATE FUNCTION cashback(order_id bigint) RETURNS void LANGUAGE sql AS
    'UPDATE customers SET balance = balance + 1 WHERE id = (SELECT customer FROM orders WHERE id = order_id)';

CREATE FUNCTION archive(order_id bigint) RETURNS void LANGUAGE sql AS 'INSERT INTO archived VALUES (order_id)';

INSERT INTO due.handlers (name, kind, target, when_status, set_status, also_set, call)
VALUES ('cancel', 'cancel', 'orders', '{unpaid}', 'cancelled', 'cancelled_at = clock_timestamp()', 'release');
INSERT INTO due.handlers (name, kind, call) VALUES ('cashback', 'run', 'cashback'), ('archive', 'run', 'archive');
INSERT INTO due.handlers (name, kind, target, when_status, url, secret)
VALUES ('reminder', 'remind', 'orders', '{unpaid}', ':receiver', 'SHOP');
INSERT INTO due.handlers (name, kind, url, secret, concurrency)
SELECT unnest('{warehouse,receipt,appointment,tick}'::text[]), 'run', ':receiver', 'SHOP', 500;
UPDATE due.handlers SET max_attempts = 1000, backoff = '100 ms', max_backoff = '1 second';

INSERT INTO due.timers (handler, since_column, delay) VALUES ('reminder', 'timed', '-1 second'), ('cancel', 'timed', '0');
INSERT INTO due.subscriptions (topic, handler) VALUES
    ('due.cancel.done', 'warehouse'), ('due.warehouse.done', 'archive'), ('paid', 'receipt'), ('paid', 'cashback');
INSERT INTO due.schedules (name, cron, handler, missed, overlap) VALUES ('tick', '* * * * * *', 'tick', 'all', true);

CREATE TABLE trading AS SELECT clock_timestamp() AS opened, NULL::timestamptz AS closed;

-- In what follows, dice is a random number.

CREATE FUNCTION soon(dice int) RETURNS timestamptz LANGUAGE sql AS
    $$ SELECT clock_timestamp() + dice % 2003 * interval '1 ms' $$;

-- Half the time, the order that the daemons are about to cancel.
CREATE FUNCTION urgent_order(dice int) RETURNS bigint LANGUAGE sql AS $$
    SELECT id FROM orders WHERE status = 'unpaid' AND deadline > now() + (dice % 2 * (dice % 1009) - 10) * interval '1 ms'
    ORDER BY deadline LIMIT 1
$$;

CREATE FUNCTION follow(o orders) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF o.timed IS NULL THEN
        PERFORM due.schedule('cancel', o.id, o.deadline);
    ELSE
        INSERT INTO asked VALUES ('reminder', o.id, o.deadline - interval '1 second');
    END IF;
END $$;

CREATE FUNCTION place(dice int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    at timestamptz := soon(dice);
    o  orders;
BEGIN
    INSERT INTO orders (product, customer, price, deadline, timed)
    VALUES (dice % 499, dice % 4999, 10 + dice % 89, at, CASE WHEN dice % 3 > 0 THEN at END) RETURNING * INTO o;
    UPDATE products SET stock = stock - 1 WHERE id = o.product;
    UPDATE customers SET balance = balance - o.price WHERE id = o.customer;
    PERFORM follow(o);
END $$;

CREATE FUNCTION pay(dice int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    chosen bigint := urgent_order(dice);
BEGIN
    UPDATE orders SET status = 'paid' WHERE id = chosen AND status = 'unpaid';
    IF FOUND THEN
        INSERT INTO payments VALUES (chosen);
        PERFORM due.publish('paid', chosen);
    END IF;
END $$;

CREATE FUNCTION extend(dice int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    chosen bigint := urgent_order(dice);
    at     timestamptz := soon(dice);
    o      orders;
BEGIN
    UPDATE orders SET deadline = at, timed = CASE WHEN timed IS NOT NULL THEN at END
    WHERE id = chosen AND status = 'unpaid' RETURNING * INTO o;
    IF FOUND THEN
        PERFORM follow(o);
    END IF;
END $$;

CREATE FUNCTION book(dice int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    a appointments;
BEGIN
    INSERT INTO appointments (at) VALUES (soon(dice)) RETURNING * INTO a;
    a.task := due.enqueue('appointment', a.id, a.at);
    UPDATE appointments SET task = a.task WHERE id = a.id;
    INSERT INTO asked VALUES ('appointment', a.id, a.at);
END $$;

-- Moves an appointment that is due and unfinished, and so most likely being delivered.
-- Half are never moved, and so are left for a takeover if their daemon dies.
CREATE FUNCTION rebook(dice int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    a appointments := (
        SELECT ROW(id, at, task)::appointments FROM (SELECT * FROM appointments WHERE at < now() AND id % 2 = 0 ORDER BY at DESC LIMIT 30) AS latest
        WHERE (SELECT true FROM due.tasks WHERE id = task) ORDER BY at LIMIT 1);
BEGIN
    UPDATE due.tasks SET run_at = soon(dice) WHERE id = a.task RETURNING run_at INTO a.at;
    IF FOUND THEN
        UPDATE appointments SET at = a.at WHERE id = a.id;
        INSERT INTO asked VALUES ('appointment', a.id, a.at);
    END IF;
END $$;

-- What the run saw from outside. These are filled in when it is over.
CREATE TABLE webhooks (id text, type text, key text, set_for timestamptz, arrived timestamptz, accepted boolean);
CREATE TABLE failures (connected timestamptz, failed timestamptz, isolation text, sqlstate text, message text);
CREATE TABLE outages (began timestamptz, ended timestamptz);
