-- Arming the rows that a timer has not seen. No row is locked, so the application does not wait.

-- SQL for the key and "since" of each row that has a deadline, no task, and was not handled.
-- Tasks that the application made, or a timer that is gone, count too. OFFSET 0 keeps each
-- test an index lookup, whatever the statistics say.
CREATE FUNCTION due._unarmed_statement(t due.timers, h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    terms  record := due._timer_terms(t, h, '');
    others integer[] := ARRAY(SELECT _id FROM due.timers WHERE _id <> t._id);
BEGIN
    RETURN format($sql$
        SELECT * FROM (
            SELECT _key, _moment, due._deadline(_moment, ($1).delay, ($1).timezone) AS _deadline
            FROM (SELECT %1$s COLLATE "C" AS _key, %2$s AS _moment FROM %3$s OFFSET 0) AS _rows
            WHERE _moment IS NOT NULL AND octet_length(_key) <= 512 OFFSET 0) AS _row
        WHERE NOT EXISTS (
                SELECT FROM due.tasks WHERE key = _key AND CASE
                    WHEN _timer = ($1)._id THEN ($1).since_column IS NULL OR _since = _moment
                    ELSE handler = ($1).handler AND (_timer = ANY (%4$L::integer[])) IS NOT TRUE END
                OFFSET 0)
          AND NOT EXISTS (
                SELECT FROM due.history WHERE key = _key AND CASE
                    WHEN outcome = 'withdrawn' OR outcome = 'skipped' AND detail ~ '^(status is|no row of|the row no longer)' THEN false
                    WHEN _timer = ($1)._id THEN ($1).since_column IS NULL OR _since = _moment
                    ELSE handler = ($1).handler AND (_timer = ANY (%4$L::integer[])) IS NOT TRUE
                         AND (($1).since_column IS NULL OR finished_at >= _deadline) END
                OFFSET 0)
        $sql$, terms.key, terms.since, h._target, others);
END $$;

-- Withdraws a timer's tasks whose rows no longer have their deadline, and returns their keys.
CREATE FUNCTION due._withdraw_stale(t due.timers, h due.handlers) RETURNS text[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    keys text[];
BEGIN
    PERFORM set_config('due.withdrawal', 'the row no longer has this deadline', true);
    -- A task that the application is moving, or has moved meanwhile, stays.
    EXECUTE format($sql$
        WITH stale AS MATERIALIZED (
            SELECT id, key, _since FROM due.tasks AS _task WHERE CASE WHEN _timer = $1 THEN NOT %s END
        ), gone AS (
            DELETE FROM due.tasks WHERE id = ANY (ARRAY(
                SELECT locked.id FROM stale, LATERAL (
                    SELECT id FROM due.tasks WHERE id = stale.id AND (key, _since) IS NOT DISTINCT FROM (stale.key, stale._since)
                    FOR UPDATE SKIP LOCKED) AS locked))
            RETURNING key)
        SELECT ARRAY(SELECT key FROM gone)
        $sql$, due._deadline_test(t, h)) INTO keys USING t._id;
    PERFORM set_config('due.withdrawal', '', true);
    RETURN keys;
END $$;

-- Counts, and with "apply" arms, the unarmed rows: those with the given keys, or all.
CREATE FUNCTION due._arm_unarmed(t due.timers, h due.handlers, keys text[], apply boolean, OUT armed bigint, OUT overdue bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    EXECUTE format($sql$
        WITH unarmed AS (%s AND ($2 IS NULL OR _key = ANY ($2))
        ), armed AS (%s)
        SELECT count(*), count(*) FILTER (WHERE _deadline <= now()) FROM unarmed
        $sql$, due._unarmed_statement(t, h),
        due._arm_statement('backfill', 'SELECT ($1)._id, ($1).handler, _key, _moment, _deadline FROM unarmed WHERE $3'))
    INTO armed, overdue USING t, keys, apply;
END $$;

-- After a change of since_column or timezone: the rows that had a task get one for their new deadline.
CREATE FUNCTION due._realign(t due.timers, h due.handlers) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    keys text[] := due._withdraw_stale(t, h);
BEGIN
    PERFORM due._arm_unarmed(t, h, keys, true) WHERE keys <> '{}';
END $$;

CREATE FUNCTION due.backfill(handler text, apply boolean DEFAULT false, OUT would_arm bigint, OUT already_due bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    h       due.handlers := due._handler(handler);
    t       due.timers;
    state   text;
    counted record;
BEGIN
    IF apply THEN
        PERFORM due._lock_timers();
    END IF;
    PERFORM due._refuse_unfit_timer(timer, h) FROM due.timers timer WHERE timer.handler = h.name;
    IF NOT FOUND THEN
        PERFORM due._refuse('handler', h.name, 'it has no timer to backfill; add one to due.timers');
    END IF;
    state := due._trigger_state(h._target);
    IF apply AND state <> 'current' THEN
        PERFORM due._mend_triggers(h._target, state);
    END IF;

    would_arm := 0;
    already_due := 0;
    FOR t IN SELECT * FROM due.timers timer WHERE timer.handler = h.name LOOP
        DELETE FROM due._misses WHERE timer = t._id AND apply;
        counted := due._arm_unarmed(t, h, NULL, apply);
        would_arm := would_arm + counted.armed;
        already_due := already_due + counted.overdue;
    END LOOP;

    -- Last, since from here on a write to one of these few rows waits for the commit.
    IF apply THEN
        PERFORM due._withdraw_stale(timer, h) FROM due.timers timer WHERE timer.handler = h.name;
        PERFORM due._examine_timers(h._target, false);
    END IF;
END $$;

COMMENT ON FUNCTION due.backfill IS 'Counts the rows that a handler''s timers have no task for, and with apply => true arms them.';
