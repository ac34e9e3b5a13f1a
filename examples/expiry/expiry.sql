CREATE TABLE coupons (code text PRIMARY KEY, status text NOT NULL DEFAULT 'unused');
CREATE TABLE promotions (id bigint PRIMARY KEY, active boolean NOT NULL DEFAULT true, ends_at timestamptz);
CREATE TABLE carts (id bigint PRIMARY KEY, status text NOT NULL, touched_at timestamptz NOT NULL);
CREATE TABLE cart_items (cart_id bigint REFERENCES carts, product text, PRIMARY KEY (cart_id, product));

-- It writes the cart first. That takes the row's lock, so the new item cannot be swept away with the old ones.
CREATE FUNCTION add_to_cart(cart bigint, item text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO carts VALUES (cart, 'open', now()) ON CONFLICT (id) DO UPDATE SET status = 'open', touched_at = now();
    INSERT INTO cart_items VALUES (cart, item) ON CONFLICT DO NOTHING;
$$;

CREATE FUNCTION empty_cart(cart bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM cart_items WHERE cart_id = cart;
$$;

INSERT INTO due.handlers (name, kind, target, status_column, when_status, set_status, call)
VALUES ('lapse_coupon',  'cancel', 'coupons',    'status', '{unused}', 'lapsed',  NULL),
       ('end_promotion', 'cancel', 'promotions', 'active', '{true}',   'false',   NULL),
       ('empty_cart',    'cancel', 'carts',      'status', '{open}',   'emptied', 'empty_cart');

INSERT INTO due.timers (handler, since_column, delay)
VALUES ('lapse_coupon',  NULL,         '7 days'),
       ('end_promotion', 'ends_at',    '0'),
       ('empty_cart',    'touched_at', '2 hours');
