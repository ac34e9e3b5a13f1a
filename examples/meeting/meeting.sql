CREATE TABLE meetings (
    id        bigint PRIMARY KEY,
    title     text        NOT NULL,
    starts_at timestamptz NOT NULL,
    status    text        NOT NULL DEFAULT 'planned'
);

-- The condition is tested before every attempt, so no retry goes out after the start.
INSERT INTO due.handlers (name, kind, target, when_status, condition, url, secret, data, max_backoff)
VALUES ('remind_meeting', 'remind', 'meetings', '{planned}', 'starts_at > now()',
        '${APP_URL}/meeting', 'APP', $$jsonb_build_object('title', title, 'starts_at', starts_at)$$, '1 minute');

INSERT INTO due.timers (handler, since_column, delay) VALUES ('remind_meeting', 'starts_at', '-15 minutes');
