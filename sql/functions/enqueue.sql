-- Adding a task once: idempotency keys, due.enqueue and due.schedule.

-- True if this task is the first with the key, or the first since the window closed.
CREATE FUNCTION due._reserve_idempotency(name text, value text, task bigint) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    first due._idempotency;
BEGIN
    IF octet_length(value) > 512 THEN
        PERFORM due._refuse('handler', name, format('idempotency_key "%s..." is %s bytes; the most is 512, so pass a hash of it',
                                                    left(value, 40), octet_length(value)));
    END IF;
    SELECT * INTO first FROM due._idempotency WHERE idempotency_key = value COLLATE "C" AND handler = name COLLATE "C";
    IF FOUND AND first.task_id <> task AND (first.lapses_at <= clock_timestamp()) IS NOT TRUE THEN
        RETURN false;
    ELSIF FOUND THEN
        DELETE FROM due._idempotency
        WHERE idempotency_key = first.idempotency_key AND handler = first.handler AND task_id = first.task_id;
    END IF;

    IF current_setting('transaction_isolation') = 'read committed' THEN
        INSERT INTO due._idempotency VALUES (value, name, task) ON CONFLICT DO NOTHING;
        RETURN FOUND;
    END IF;
    -- At higher levels ON CONFLICT fails the transaction when it cannot see the other row.
    BEGIN
        INSERT INTO due._idempotency VALUES (value, name, task);
        RETURN true;
    EXCEPTION WHEN unique_violation THEN
        RETURN false;
    END;
END $$;

CREATE FUNCTION due.enqueue(handler text, key anycompatible DEFAULT NULL::text, run_at timestamptz DEFAULT now(),
                            payload jsonb DEFAULT '{}', idempotency_key text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    task bigint;
BEGIN
    INSERT INTO due.tasks (handler, key, run_at, payload, idempotency_key)
    VALUES (handler, key::pg_catalog.text, run_at, coalesce(payload, '{}'), idempotency_key)
    RETURNING id INTO task;
    RETURN coalesce(task, due._first_with_idempotency(handler, idempotency_key));
END $$;

COMMENT ON FUNCTION due.enqueue IS 'Adds a task and returns its id, or the first task''s id if idempotency_key repeats.';

CREATE FUNCTION due._first_with_idempotency(name text, value text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN (SELECT task_id FROM due._idempotency WHERE idempotency_key = value COLLATE "C" AND handler = name COLLATE "C");
END $$;

CREATE FUNCTION due.schedule(handler text, key anycompatible, run_at timestamptz DEFAULT now(), payload jsonb DEFAULT '{}',
                             on_existing text DEFAULT 'replace')
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    -- The cast runs with the caller's rights, since a type of the caller's may bring its own.
    RETURN due._upsert(handler, key::pg_catalog.text, run_at, coalesce(payload, '{}'), on_existing);
END $$;

COMMENT ON FUNCTION due.schedule IS 'Keeps one waiting task for a handler and key: adds it, or replaces or keeps the one there is.';

CREATE FUNCTION due._upsert(name text, task_key text, at timestamptz, data jsonb, on_existing text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_sort = off AS $$
DECLARE
    task bigint;
BEGIN
    on_existing := lower(btrim(on_existing));
    IF task_key IS NULL THEN
        PERFORM due._refuse('handler', name, 'due.schedule needs a key; for a task without one use due.enqueue');
    ELSIF (on_existing IN ('replace', 'keep')) IS NOT TRUE THEN
        PERFORM due._refuse('handler', name, format('on_existing is %L; give ''replace'' or ''keep''', on_existing));
    END IF;

    PERFORM set_config('due.settling', '', true);
    LOOP
        SELECT id INTO task FROM due.tasks WHERE key = task_key COLLATE "C" AND handler = name COLLATE "C" AND _daemon IS NULL
        ORDER BY CASE WHEN _daemon IS NULL THEN coalesce(_set_for, run_at) ELSE '-infinity' END, id LIMIT 1
        FOR UPDATE;
        IF FOUND THEN
            UPDATE due.tasks SET run_at = at, payload = data WHERE id = task AND on_existing = 'replace';
            RETURN task;
        END IF;
        -- A rival's insert makes this one wait and do nothing; the next round finds the rival's task.
        INSERT INTO due.tasks (handler, key, run_at, payload, _upserted) VALUES (name, task_key, at, data, true)
        ON CONFLICT (handler, key) WHERE _upserted DO NOTHING
        RETURNING id INTO task;
        IF FOUND THEN
            RETURN task;
        END IF;
    END LOOP;
END $$;
