-- A task falls to the slow tier when it is out of attempts, or 10 minutes old.
INSERT INTO due.handlers (name, kind, url, secret, max_attempts, backoff, backoff_factor, max_lateness, fallback)
VALUES ('charge',      'run', '${APP_URL}/charge', 'APP', 3, '1 minute',   1, '10 minutes', 'charge_slow'),
       ('charge_slow', 'run', '${APP_URL}/charge', 'APP', 6, '1 hour',     1, NULL,         NULL),
       ('notice',      'run', '${APP_URL}/notice', 'APP', 5, '15 seconds', 2, '10 minutes', 'notice_slow'),
       ('notice_slow', 'run', '${APP_URL}/notice', 'APP', 6, '1 hour',     1, NULL,         NULL);

INSERT INTO due.handlers (name, kind, url, secret, raw_body, data)
VALUES ('tell_a_person', 'run', '${CHAT_URL}', 'none', true, $$jsonb_build_object('text', format(
    'Payment %s is stuck: %s. When that is mended, run SELECT due.replay(id => %s)',
    task.key, task.cause ->> 'detail', task.cause ->> 'task_id'))$$);

-- The caller hears of a charge that was made (done) or declined (skipped), on either tier.
INSERT INTO due.subscriptions (topic, handler)
VALUES ('due.charge.done',         'notice'),
       ('due.charge.skipped',      'notice'),
       ('due.charge_slow.done',    'notice'),
       ('due.charge_slow.skipped', 'notice'),
       ('due.charge_slow.dead',    'tell_a_person'),
       ('due.notice_slow.dead',    'tell_a_person');
