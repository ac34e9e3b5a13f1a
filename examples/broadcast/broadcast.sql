CREATE TABLE users (id bigint PRIMARY KEY, push_token text NOT NULL, online boolean NOT NULL DEFAULT false);

-- One handler serves both kinds of message, so that they share the gateway's limit.
INSERT INTO due.handlers (name, kind, target, status_column, when_status,
                          url, secret, headers, raw_body, data, rate_limit, concurrency)
VALUES ('push', 'remind', 'users', 'online', '{false}',
        '${PUSH_URL}', 'none', '{"Authorization": "Bearer ${PUSH_TOKEN}"}', true,
        $$jsonb_build_object('to', push_token, 'text', task.payload ->> 'text')$$, 500, 100);

CREATE FUNCTION broadcast(message text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO due.tasks (handler, key, payload, expires_at)
    SELECT 'push', id, jsonb_build_object('text', message), now() + interval '6 hours' FROM users WHERE NOT online;
$$;

CREATE FUNCTION push_urgent(user_id bigint, message text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO due.tasks (handler, key, payload, priority) VALUES ('push', user_id, jsonb_build_object('text', message), 9);
$$;
