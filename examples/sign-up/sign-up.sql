CREATE TABLE users (id bigint PRIMARY KEY, email text NOT NULL, points integer NOT NULL DEFAULT 0);
CREATE TABLE coupons (user_id bigint NOT NULL REFERENCES users, percent integer NOT NULL);
CREATE TABLE sign_up_log (user_id bigint NOT NULL, details jsonb NOT NULL, logged_at timestamptz NOT NULL DEFAULT now());

-- The application calls this in the transaction that creates the user.
CREATE FUNCTION signed_up(user_id bigint, details jsonb) RETURNS integer LANGUAGE sql AS $$
    SELECT due.publish('user.signed_up', user_id, details, idempotency_key => 'sign-up ' || user_id);
$$;

CREATE FUNCTION grant_points(user_id bigint) RETURNS void LANGUAGE sql AS $$
    UPDATE users SET points = points + 100 WHERE id = user_id;
$$;

CREATE FUNCTION issue_coupon(user_id bigint) RETURNS void LANGUAGE sql AS $$
    INSERT INTO coupons VALUES (user_id, 10);
$$;

CREATE FUNCTION log_sign_up(user_id bigint, details jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO sign_up_log VALUES (user_id, details);
$$;

INSERT INTO due.handlers (name, kind, call, idempotency_window)
VALUES ('grant_points', 'run', 'grant_points', '30 days'),
       ('issue_coupon', 'run', 'issue_coupon', '30 days'),
       ('log_sign_up',  'run', 'log_sign_up',  '30 days');

INSERT INTO due.handlers (name, kind, target, url, secret, data, idempotency_window)
VALUES ('welcome', 'remind', 'users', '${APP_URL}/welcome', 'APP', $$jsonb_build_object('email', email)$$, '30 days');

INSERT INTO due.subscriptions (topic, handler)
SELECT 'user.signed_up', unnest(ARRAY['grant_points', 'issue_coupon', 'log_sign_up', 'welcome']);
