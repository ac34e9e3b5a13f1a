CREATE TABLE progress (
    user_id    bigint PRIMARY KEY,
    order_day  date,
    orders     integer NOT NULL DEFAULT 0, -- on order_day
    login_day  date,
    login_days integer NOT NULL DEFAULT 0  -- in a row, up to login_day
);
CREATE TABLE bonuses (user_id bigint NOT NULL, reason text NOT NULL, day date NOT NULL);

-- All that a request does. The day is the user's own, which only the application knows.
CREATE FUNCTION record_event(user_id bigint, event text, event_id text, day date) RETURNS bigint LANGUAGE sql AS $$
    SELECT due.enqueue('reward', user_id, payload => jsonb_build_object('event', event, 'day', day),
                       idempotency_key => event || ' ' || event_id);
$$;

-- It sees each user's events once and in order, so plain counters are enough.
CREATE FUNCTION reward(who bigint, payload jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    today date := payload ->> 'day';
    tally integer;
BEGIN
    INSERT INTO progress (user_id) VALUES (who) ON CONFLICT DO NOTHING;
    CASE payload ->> 'event'
    WHEN 'order' THEN
        UPDATE progress SET orders = CASE WHEN order_day = today THEN orders + 1 ELSE 1 END, order_day = today
        WHERE user_id = who AND (order_day IS NULL OR order_day <= today) RETURNING orders INTO tally;
        INSERT INTO bonuses SELECT who, 'third order', today WHERE tally = 3;
    WHEN 'login' THEN
        UPDATE progress SET login_days = CASE WHEN login_day = today - 1 THEN login_days + 1 ELSE 1 END, login_day = today
        WHERE user_id = who AND (login_day IS NULL OR login_day < today) RETURNING login_days INTO tally;
        INSERT INTO bonuses SELECT who, 'five-day streak', today WHERE tally = 5;
    END CASE;
END $$;

INSERT INTO due.handlers (name, kind, call, ordered, record_done) VALUES ('reward', 'run', 'reward', true, false);
