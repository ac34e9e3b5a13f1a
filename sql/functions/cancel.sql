-- The action of a cancel handler, on rows that the status check has locked.

CREATE FUNCTION due._cancel_statement(h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    key record := due._target_key(h);
BEGIN
    -- The status is tested again for a key that is not unique: a second row may have come since.
    RETURN format($sql$
        UPDATE %s SET %I = %L
            %s
        WHERE %s ANY (ARRAY(SELECT (_run).key::%s FROM (SELECT pg_catalog.unnest($1) AS _run) AS _runs)) AND %s
        $sql$, h._target, h.status_column, h.set_status, ', ' || h.also_set, key.equals, key.type, due._status_test(h));
END $$;

CREATE FUNCTION due._cancel(h due.handlers, runs due._run[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement   text := due._cancel_statement(h);
    with_timers text := due._with_timers(h, statement);
    changed     bigint;
BEGIN
    PERFORM set_config('due.cancelling', pg_trigger_depth()::text, true) WHERE with_timers IS NOT NULL;
    IF with_timers <> statement THEN
        changed := due._query(due._path(h, 'also_set'), with_timers, runs, changed);
    ELSE
        changed := due._execute(due._path(h, 'also_set'), statement, runs);
    END IF;
    PERFORM set_config('due.cancelling', '', true) WHERE with_timers IS NOT NULL;

    IF changed = cardinality(runs) THEN
        RETURN;
    ELSIF changed = 0 AND cardinality(runs) = 1 THEN
        -- An earlier task of this batch may have changed the row, say under another spelling of its key.
        IF (due._lock_and_check(h, runs))[1].answer <> 'done' THEN
            RAISE serialization_failure;
        END IF;
        RAISE triggered_action_exception USING MESSAGE =
            format('the row of %s was not updated; a trigger on it may have returned null', h.target);
    END IF;
    RAISE cardinality_violation USING MESSAGE = format('%s tasks matched %s rows of %s', cardinality(runs), changed, h.target);
END $$;
