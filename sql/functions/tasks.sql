-- The application's writes to due.tasks: inserting, moving and withdrawing.

CREATE FUNCTION due._task_flaw(key text, priority smallint, run_at timestamptz, payload jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN octet_length(key) > 512 THEN
            format('key "%s..." is %s bytes; the most is 512, so put long values in payload', left(key, 40), octet_length(key))
        WHEN priority NOT BETWEEN -9 AND 9 THEN format('priority is %s; give -9 to 9', priority)
        WHEN run_at < '0001-01-01 00:00+15' THEN format('run_at is %s; give now() to run at once', run_at)
        WHEN payload <> '{}' AND octet_length(payload::text) > 1048576 THEN
            format('payload is %s bytes; the most is 1 MiB, so store the content elsewhere and pass its id', octet_length(payload::text))
    END
$$;

CREATE FUNCTION due._refuse_keyless(h due.handlers) RETURNS void
LANGUAGE sql AS $$
    SELECT due._refuse('handler', h.name, 'key is null; give the key of a row of ' || h.target)
$$;

CREATE FUNCTION due._valid_traceparent(traceparent text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT cleaned FROM lower(btrim(left(traceparent, 200))) AS cleaned
    WHERE cleaned ~ '^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$' AND cleaned !~ '^ff|-0{32}-|-0{16}-'
$$;

-- Runs only for the few rows that need it. A long key must be refused before an index chokes on it.
CREATE FUNCTION due._admit_task() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF octet_length(new.key) > 512 THEN
        PERFORM due._refuse('handler', new.handler, due._task_flaw(new.key, NULL, NULL, NULL));
    END IF;
    IF new.traceparent IS NOT NULL THEN
        new.traceparent := due._valid_traceparent(new.traceparent);
    END IF;
    -- A zero value or an empty form field would make every task a repeat of the first.
    new.idempotency_key := CASE WHEN btrim(new.idempotency_key) <> '' THEN new.idempotency_key END;
    -- A replay is the first task again, not a repeat of it.
    IF new.idempotency_key IS NOT NULL AND NOT due._reserve_idempotency(new.handler, new.idempotency_key, new.id)
       AND new._origin IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN new;
END $$;

CREATE TRIGGER admit BEFORE INSERT ON due.tasks FOR EACH ROW
    WHEN (coalesce(new.idempotency_key, new.traceparent) IS NOT NULL OR octet_length(new.key) > 512)
    EXECUTE FUNCTION due._admit_task();

CREATE FUNCTION due._check_new_tasks() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added record;
    h     due.handlers;
BEGIN
    -- One cheap pass lets the usual statement through: plain tasks of one handler.
    PERFORM FROM inserted t
    WHERE _origin IS NULL AND (
        payload <> '{}' OR priority NOT BETWEEN -9 AND 9 OR run_at < '0001-01-01 00:00+15'
        OR key IS NULL OR handler IS DISTINCT FROM (
            SELECT name FROM due.handlers WHERE name = (SELECT handler FROM inserted LIMIT 1) AND max_backlog IS NULL))
    LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    FOR added IN
        SELECT handler, bool_or(key IS NULL) AS keyless, min(due._task_flaw(key, priority, run_at, payload)) AS flaw,
               count(*) FILTER (WHERE run_at <= now()) AS overdue
        FROM inserted WHERE _origin IS NULL GROUP BY handler
    LOOP
        h := due._handler(added.handler);
        IF added.flaw IS NOT NULL THEN
            PERFORM due._refuse('handler', h.name, added.flaw);
        ELSIF added.keyless AND h.target IS NOT NULL THEN
            PERFORM due._refuse_keyless(h);
        ELSIF h.max_backlog IS NOT NULL
              AND due._count_queued(h.name, now(), h.max_backlog + added.overdue) + due._count_held(h.name, h.max_backlog)
                  >= h.max_backlog + added.overdue THEN
            RAISE configuration_limit_exceeded USING MESSAGE =
                format('handler "%s": %s tasks are overdue, which is its max_backlog; try again later', h.name, h.max_backlog);
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

CREATE TRIGGER check_new AFTER INSERT ON due.tasks REFERENCING NEW TABLE AS inserted
    FOR EACH STATEMENT EXECUTE FUNCTION due._check_new_tasks();

CREATE FUNCTION due._change_task() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    flaw text := due._task_flaw(new.key, new.priority, new.run_at, new.payload);
BEGIN
    IF flaw IS NOT NULL THEN
        PERFORM due._refuse('handler', new.handler, flaw);
    ELSIF new.idempotency_key IS DISTINCT FROM old.idempotency_key THEN
        PERFORM due._refuse('handler', new.handler, 'idempotency_key cannot change; withdraw the task and insert another');
    ELSIF new.handler <> old.handler OR new.key IS NULL AND old.key IS NOT NULL THEN
        PERFORM due._refuse_keyless(h) FROM due._handler(new.handler) AS h WHERE new.key IS NULL;
        PERFORM due._handler(new.handler);
    END IF;
    IF new.traceparent <> old.traceparent IS NOT FALSE AND new.traceparent IS NOT NULL THEN
        new.traceparent := due._valid_traceparent(new.traceparent);
    END IF;

    -- A receiver that has seen the old delivery id would drop what is now a different message.
    IF old._daemon IS NOT NULL AND new.run_at <> old.run_at
       OR (new.handler, new.key, new.payload) IS DISTINCT FROM (old.handler, old.key, old.payload) THEN
        new._renewed_at := clock_timestamp();
    END IF;
    IF (new.handler, new.key) IS DISTINCT FROM (old.handler, old.key) THEN
        new._upserted := NULL;
    END IF;
    -- Without its claim, a delivery in flight can no longer finish the task.
    IF new._renewed_at IS DISTINCT FROM old._renewed_at THEN
        new._daemon := NULL;
        new._claim := NULL;
    END IF;
    IF (new.run_at, new.handler, new.key) IS DISTINCT FROM (old.run_at, old.handler, old.key) THEN
        new._set_for := NULL;
        new._blocked := NULL;
        new._held := NULL;
    END IF;
    RETURN new;
END $$;

-- due._settle passes by this trigger and the next, which only an admin may.
CREATE TRIGGER change BEFORE UPDATE OF handler, key, run_at, payload, priority, idempotency_key, traceparent ON due.tasks
    FOR EACH ROW
    WHEN (current_setting('due.settling', true) IS DISTINCT FROM 'on' OR NOT has_table_privilege('due.handlers'::regclass, 'UPDATE'))
    EXECUTE FUNCTION due._change_task();

-- A timer gives its reason in the setting due.withdrawal.
CREATE FUNCTION due._record_withdrawals() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at     timestamptz := clock_timestamp();
    reason text := coalesce(nullif(current_setting('due.withdrawal', true), ''), 'deleted by ' || session_user);
BEGIN
    INSERT INTO due.history (id, run_at, created_at, finished_at, attempt, priority, handler, key, outcome, detail,
                             errors, payload, expires_at, idempotency_key, traceparent, last_error, cause,
                             _renewed_at, _origin, _timer, _since)
    SELECT id, coalesce(_set_for, run_at), created_at, at, attempt, priority, handler, key, 'withdrawn',
           CASE WHEN _daemon IS NULL THEN reason ELSE reason || ', while a delivery was in flight' END,
           coalesce(_errors, '[]'), payload, expires_at, idempotency_key, traceparent, last_error, cause,
           _renewed_at, _origin, _timer, _since
    FROM deleted;

    -- Paying an order with timers comes through here, and mostly nothing follows a withdrawal.
    PERFORM FROM deleted
    WHERE idempotency_key IS NOT NULL OR EXISTS (SELECT FROM due.handlers WHERE ordered)
       OR EXISTS (SELECT FROM due.subscriptions WHERE topic LIKE 'due.%.withdrawn')
    LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    PERFORM due._follow_up(h, gone.ids, at)
    FROM (SELECT handler, array_agg(id) AS ids, bool_or(idempotency_key IS NOT NULL) AS windows
          FROM deleted GROUP BY handler) AS gone
    JOIN due.handlers h ON h.name = gone.handler
    WHERE gone.windows OR h.ordered
       OR EXISTS (SELECT FROM due.subscriptions WHERE topic = 'due.' || h.name || '.withdrawn');
    RETURN NULL;
END $$;

CREATE TRIGGER withdraw AFTER DELETE ON due.tasks REFERENCING OLD TABLE AS deleted
    FOR EACH STATEMENT
    WHEN (current_setting('due.settling', true) IS DISTINCT FROM 'on' OR NOT has_table_privilege('due.handlers'::regclass, 'UPDATE'))
    EXECUTE FUNCTION due._record_withdrawals();

-- It deletes until nothing is left, since a withdrawal may set off tasks, which TRUNCATE takes too.
CREATE FUNCTION due._withdraw_all() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('due.settling', '', true);
    LOOP
        DELETE FROM due.tasks;
        EXIT WHEN NOT FOUND;
    END LOOP;
    RETURN NULL;
END $$;

CREATE TRIGGER withdraw_all BEFORE TRUNCATE ON due.tasks
    FOR EACH STATEMENT EXECUTE FUNCTION due._withdraw_all();
