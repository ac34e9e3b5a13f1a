-- The application's INSERT of tasks.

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
    first text COLLATE "C";
    added record;
    h     due.handlers;
BEGIN
    -- Three small queries let the usual statements through: a timer's, and sound tasks of one handler.
    SELECT handler INTO first FROM inserted WHERE _origin IS NULL;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    PERFORM FROM due.handlers WHERE name = first AND max_backlog IS NULL;
    IF FOUND THEN
        PERFORM FROM inserted
        WHERE handler <> first OR key IS NULL OR priority NOT BETWEEN -9 AND 9 OR run_at < '0001-01-01 00:00+15'
           OR payload <> '{}' AND octet_length(payload::text) > 1048576;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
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
