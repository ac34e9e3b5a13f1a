-- The application's DELETE and TRUNCATE of tasks, which withdraw them.

-- due._settle writes its own history, and says so in a setting; another gives a withdrawal's reason. Only an admin may
-- set them, which this tests with the caller's rights. Triggers fire in the order of their names, so "withdraw" comes next.
-- A WHEN on that would cost far more, since each statement parses it anew. Names in full spare this a SET clause.
CREATE FUNCTION due._vet_settling() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_catalog.has_table_privilege('due.handlers'::pg_catalog.regclass, 'UPDATE') THEN
        PERFORM pg_catalog.set_config('due.settling', '', true), pg_catalog.set_config('due.withdrawal', '', true);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER vet AFTER DELETE ON due.tasks
    FOR EACH STATEMENT EXECUTE FUNCTION due._vet_settling();

-- A timer gives its reason in the setting due.withdrawal.
CREATE FUNCTION due._record_withdrawals() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at       timestamptz := clock_timestamp();
    reason   text := coalesce(nullif(current_setting('due.withdrawal', true), ''), 'deleted by ' || session_user);
    followed boolean;
BEGIN
    IF current_setting('due.settling', true) = 'on' THEN
        RETURN NULL;
    END IF;
    INSERT INTO due.history (id, run_at, created_at, finished_at, attempt, priority, handler, key, outcome, detail,
                             errors, payload, expires_at, idempotency_key, traceparent, last_error, cause,
                             _renewed_at, _origin, _timer, _since)
    SELECT id, coalesce(_set_for, run_at), created_at, at, attempt, priority, handler, key, 'withdrawn',
           CASE WHEN _daemon IS NULL THEN reason ELSE reason || ', while a delivery was in flight' END,
           coalesce(_errors, '[]'), payload, expires_at, idempotency_key, traceparent, last_error, cause,
           _renewed_at, _origin, _timer, _since
    FROM deleted;

    -- Paying an order with timers comes through here, and mostly nothing follows a withdrawal.
    SELECT true INTO followed FROM deleted WHERE idempotency_key IS NOT NULL
    UNION ALL SELECT true FROM due.handlers WHERE ordered
    UNION ALL SELECT true FROM due.subscriptions WHERE topic LIKE 'due.%.withdrawn';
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
    FOR EACH STATEMENT EXECUTE FUNCTION due._record_withdrawals();

-- It deletes until nothing is left, since a withdrawal may set off tasks, which TRUNCATE takes too.
CREATE FUNCTION due._withdraw_all() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('due.settling', '', true), set_config('due.withdrawal', '', true);
    LOOP
        DELETE FROM due.tasks;
        EXIT WHEN NOT FOUND;
    END LOOP;
    RETURN NULL;
END $$;

CREATE TRIGGER withdraw_all BEFORE TRUNCATE ON due.tasks
    FOR EACH STATEMENT EXECUTE FUNCTION due._withdraw_all();
