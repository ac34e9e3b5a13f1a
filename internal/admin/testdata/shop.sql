-- A busy shop, with something for every corner of every page.
SELECT setseed(0.42);

CREATE TABLE orders (id bigint PRIMARY KEY, status text NOT NULL, cancelled_at timestamptz);
CREATE TABLE meetings (id bigint PRIMARY KEY, starts_at timestamptz);
CREATE FUNCTION release_stock(id bigint) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION sales_report() RETURNS void LANGUAGE sql AS '';
INSERT INTO orders SELECT n, CASE WHEN n % 3 = 0 THEN 'paid' ELSE 'unpaid' END FROM generate_series(1, 100) AS n;

INSERT INTO due.handlers (name, kind, target, when_status, set_status, also_set, call, rate_limit, rate_period, pause_at_limit)
VALUES ('cancel_unpaid', 'cancel', 'orders', '{unpaid}', 'cancelled', 'cancelled_at = now()', 'release_stock', 5000, '1 hour', true);
INSERT INTO due.handlers (name, kind, target, when_status, email_to, email_subject, email_text, max_lateness)
VALUES ('remind_unpaid', 'remind', 'orders', '{unpaid}', '{{.data.email}}', 'Order {{.key}} is waiting', 'Please pay.', '10 minutes'),
       ('meeting_soon', 'remind', 'meetings', NULL, '{{.data.email}}', 'Your meeting', 'It starts soon.', '15 minutes');
INSERT INTO due.handlers (name, kind, url, secret, headers, max_attempts)
VALUES ('tell_warehouse', 'run', 'https://warehouse.example/hooks/literal-credential', 'SHOP', '{"X-Api-Key": "literal-credential"}', 8),
       ('push_message', 'run', 'https://push.example?token=literal-credential', 'PUSH', NULL, 20);
INSERT INTO due.handlers (name, kind, call, paused) VALUES ('nightly_report', 'run', 'sales_report', true);
UPDATE due.handlers SET problem = 'secret "PUSH": PGDUE_SECRET_PUSH is not set' WHERE name = 'push_message';

INSERT INTO due.timers (handler, delay, since_column)
VALUES ('remind_unpaid', '15 minutes', NULL), ('cancel_unpaid', '30 minutes', NULL), ('meeting_soon', '-15 minutes', 'starts_at');
INSERT INTO due.subscriptions (topic, handler, delay)
VALUES ('due.cancel_unpaid.done', 'tell_warehouse', '0'), ('user.signed_up', 'push_message', '1 day');
INSERT INTO due.schedules (name, cron, timezone, handler) VALUES ('nightly', '30 2 * * *', 'Europe/Berlin', 'nightly_report');
UPDATE due.schedules SET next_run_at = now() + '14 hours';

INSERT INTO due._daemons (id, host, started_at, seen_at)
VALUES (1, 'pgdue-7d9f-a', now() - interval '3 days', now()), (2, 'pgdue-7d9f-b', now() - interval '5 hours', now());
INSERT INTO due._runners (handler, daemon, problem) SELECT name, id, problem FROM due.handlers, due._daemons;

INSERT INTO due.tasks (handler, key, run_at) SELECT 'cancel_unpaid', n, now() - interval '1 second' FROM generate_series(1, 6) AS n;
INSERT INTO due.tasks (handler, key, run_at)
SELECT (ARRAY['cancel_unpaid', 'remind_unpaid', 'meeting_soon'])[n % 3 + 1], 1000 + n, now() + interval '3 minutes' + random() ^ 1.6 * interval '13 hours'
FROM generate_series(1, 4200) AS n;
INSERT INTO due.tasks (handler, key, run_at) SELECT 'push_message', 'user-' || n, now() - random() * interval '12 minutes' FROM generate_series(1, 1280) AS n;
INSERT INTO due.tasks (handler, key, run_at, attempt, last_error, payload)
SELECT 'tell_warehouse', 40 + n, now() + interval '5 minutes', 2, 'HTTP 503 Service Unavailable: stock service is down', '{"total": 1999}'
FROM generate_series(1, 9) AS n;
UPDATE due.tasks SET
    cause = '{"topic": "due.cancel_unpaid.done", "task_id": "100002"}',
    _errors = due._with_error(due._with_error(NULL, 1, last_error, now() - '1 minute'::interval), 2, last_error, now())
WHERE handler = 'tell_warehouse';
UPDATE due.tasks SET _daemon = 1, _claim = 1 WHERE handler = 'tell_warehouse' AND key > '45';
UPDATE due.tasks SET _held = true WHERE key = 'user-7';

INSERT INTO due.history (id, handler, key, outcome, detail, created_at, run_at, finished_at, attempt, result, _timer)
VALUES (100001, 'remind_unpaid', 42, 'done', NULL, now() - interval '32 min', now() - interval '17 min', now() - interval '17 min', 1, '"250 OK"', 1),
       (100002, 'cancel_unpaid', 42, 'done', 'status was ''unpaid'', set to ''cancelled''', now() - interval '32 min', now() - interval '2 min', now() - interval '2 min', 1, NULL, 2);
INSERT INTO due.history (id, handler, key, outcome, detail, created_at, run_at, finished_at)
SELECT 200000 + n, (ARRAY['cancel_unpaid', 'remind_unpaid', 'tell_warehouse'])[n % 3 + 1], 10000 + n, outcome,
       CASE outcome WHEN 'skipped' THEN 'status is ''paid''' END, at - interval '30 minutes',
       at - (0.02 + random() ^ 3 * (0.13 + 0.05 * sin(n / 350.0))) * interval '1 second', at
FROM generate_series(1, 9000) AS n,
     LATERAL (SELECT now() - (n / 150.0 + 2 * sin(n / 900.0) + random()) * interval '1 minute' AS at,
                     CASE WHEN n % 10 < 7 THEN 'done' WHEN n % 10 < 9 THEN 'skipped' ELSE 'withdrawn' END AS outcome) AS finished;
INSERT INTO due.history (id, handler, key, outcome, detail, attempt, created_at, run_at, finished_at)
SELECT 300000 + n, CASE WHEN n > 130 THEN 'remind_unpaid' ELSE 'tell_warehouse' END, 20000 + n, 'dead',
       CASE WHEN n > 130 THEN 'SMTP RCPT TO: 550 no such mailbox'
            WHEN n % 9 = 0 THEN format('HTTP 410 Gone: order %s is unknown', 20000 + n)
            ELSE 'HTTP 503 Service Unavailable: stock service is down' END,
       8, now() - interval '1 hour', now() - interval '40 minutes', now() - interval '14 minutes' - random() * interval '5 minutes'
FROM generate_series(1, 133) AS n;
