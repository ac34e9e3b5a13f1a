-- What the programs in this directory expect.
CREATE TABLE orders (
    id     bigint PRIMARY KEY,
    status text NOT NULL DEFAULT 'unpaid'
);

INSERT INTO due.handlers (name, kind, target, when_status, set_status)
VALUES ('cancel_unpaid', 'cancel', 'orders', '{unpaid}', 'cancelled');

-- The receiver's memory, and its work.
CREATE TABLE seen_webhooks (
    id      text PRIMARY KEY,
    seen_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE notices (
    order_id bigint NOT NULL,
    kind     text   NOT NULL
);
