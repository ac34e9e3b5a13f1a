-- The status check, and the data to deliver. Each statement maps due._run[] to due._run[], and
-- looks only at the runs whose answer is still 'done'. A handler's own SQL stands on lines of
-- its own, so that a trailing comment in it ends where it should.

CREATE FUNCTION due._check_statement(h due.handlers, locking boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    key record := due._target_key(h);
BEGIN
    IF row_security_active(h._target) THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            'row-level security may hide rows of %s from %I; give that role BYPASSRLS', h.target, current_user);
    END IF;

    RETURN due._with_deadline_test(h, format($sql$
        SELECT ARRAY(
            SELECT ROW((_run).tid, (_run).id, (_run).run_at, (_run).attempt, (_run).key,
                CASE WHEN (_run).answer <> 'done' THEN (_run).answer
                     WHEN (_run).key IS NULL OR _rows > 1 THEN 'dead'
                     WHEN _rows = 0 THEN 'skipped'
                     WHEN _waiting IS NULL THEN 'again'
                     WHEN _waiting AND _holds THEN 'done'
                     ELSE 'skipped' END,
                CASE WHEN (_run).answer <> 'done' THEN (_run).detail
                     WHEN (_run).key IS NULL THEN 'the task has no key'
                     WHEN _rows > 1 THEN pg_catalog.format('several rows of %%s have %%s %%L', %9$L, %2$L, (_run).key)
                     WHEN _rows = 0 THEN pg_catalog.format('no row of %%s has %%s %%L', %9$L, %2$L, (_run).key)
                     WHEN NOT _waiting THEN 'status is ' || coalesce(quote_literal(_status), 'null')
                     WHEN NOT _holds THEN %10$L
                     ELSE %11$s END,
                NULL, NULL)::due._run
            FROM (
                SELECT _run, _row.*,
                       CASE WHEN (_run).answer <> 'done' OR (%8$L AND _waiting IS NOT NULL) THEN 1
                            ELSE (SELECT count(*) FROM (SELECT FROM %1$s WHERE %12$s (_run).key::%3$s LIMIT 2) AS two)
                       END AS _rows
                FROM (SELECT pg_catalog.unnest($1) AS _run) AS _runs
                LEFT JOIN LATERAL (
                    SELECT %4$s::text AS _status, (%5$s) IS TRUE AS _waiting, (
                        %6$s
                    ) IS TRUE AS _holds
                    FROM %1$s WHERE %12$s (_run).key::%3$s AND (_run).answer = 'done'
                    LIMIT 1 %7$s) AS _row ON true
                OFFSET 0) AS _checked)
        $sql$,
        h._target, key.name, key.type,
        CASE WHEN h.when_status IS NULL THEN 'NULL' ELSE quote_ident(h.status_column) END,
        due._status_test(h),
        coalesce(h.condition, 'true'),
        CASE WHEN locking THEN 'FOR NO KEY UPDATE SKIP LOCKED' END,
        key.is_unique, h.target,
        due._one_line('condition is not true: ' || h.condition),
        CASE WHEN h.kind = 'cancel'
             THEN format($sql$'status was ' || quote_literal(_status) || %L$sql$, ', set to ' || quote_literal(h.set_status))
             ELSE 'NULL' END,
        key.equals));
END $$;

CREATE FUNCTION due._data_statement(h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    key    record;
    source text := 'WHERE true';
BEGIN
    IF h._target IS NOT NULL AND h.data IS NOT NULL THEN
        key := due._target_key(h);
        source := format('FROM %s WHERE %s (_run).key::%s', h._target, key.equals, key.type);
    END IF;

    -- A row that was deleted since the status check sends its task round again, to be skipped.
    RETURN format($sql$
        SELECT ARRAY(
            SELECT ROW((_run).tid, (_run).id, (_run).run_at, (_run).attempt, (_run).key,
                       CASE WHEN _found OR (_run).answer <> 'done' THEN (_run).answer ELSE 'again' END,
                       (_run).detail, _data, NULL)::due._run
            FROM (SELECT pg_catalog.unnest($1) AS _run) AS _runs
            LEFT JOIN LATERAL (
                SELECT _row.*
                FROM (SELECT id, handler COLLATE "default", key COLLATE "default", run_at, payload, priority, expires_at,
                             idempotency_key COLLATE "default", traceparent, created_at, attempt, last_error, cause
                      FROM due.tasks WHERE ctid = (_run).tid AND (_run).answer = 'done' LIMIT 1) AS task, LATERAL (
                    SELECT true AS _found, (
                        %s
                    )::jsonb AS _data
                    %s LIMIT 1) AS _row
                LIMIT 1) AS _row ON true)
        $sql$, coalesce(h.data, 'task.payload'), source);
END $$;

-- Runs one of those statements without locks. Where it raises, halving finds the tasks at fault.
CREATE FUNCTION due._screen(h due.handlers, path text, statement text, runs due._run[], time_limit timestamptz)
RETURNS due._run[] LANGUAGE plpgsql AS $$
DECLARE
    half   integer := cardinality(runs) / 2;
    answer due._run;
BEGIN
    RETURN due._query(path, statement, runs, NULL::due._run[]);
EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
    IF due._is_interference(SQLSTATE, time_limit) OR half = 0 AND due._problem(h) IS NOT NULL THEN
        RAISE;
    ELSIF half > 0 THEN
        RETURN due._screen(h, path, statement, runs[:half], NULL) || due._screen(h, path, statement, runs[half + 1:], NULL);
    END IF;
    answer := due._answer_error(h, runs[1], SQLSTATE, SQLERRM, time_limit);
    RETURN ARRAY[answer];
END $$;

CREATE FUNCTION due._check(h due.handlers, runs due._run[], time_limit timestamptz) RETURNS due._run[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN due._screen(h, due._path(h, 'condition'), due._check_statement(h, false), runs, time_limit);
END $$;

-- The handler's own SQL is planned as usual, whatever settings the caller has for its own.
CREATE FUNCTION due._gather_data(h due.handlers, runs due._run[], time_limit timestamptz) RETURNS due._run[]
LANGUAGE plpgsql SET enable_seqscan = on SET enable_bitmapscan = on SET plan_cache_mode = auto AS $$
BEGIN
    RETURN due._screen(h, due._path(h, 'data'), due._data_statement(h), runs, time_limit);
END $$;

-- The check of a cancel, which leaves the rows locked.
CREATE FUNCTION due._lock_and_check(h due.handlers, runs due._run[]) RETURNS due._run[]
LANGUAGE plpgsql AS $$
DECLARE
    unconditional due.handlers := h;
BEGIN
    unconditional.condition := NULL;
    runs := due._query(due._path(h, 'condition'), due._check_statement(unconditional, true), runs, NULL::due._run[]);
    -- Taking a lock reads the newest version of that row, but not of the tables that a condition
    -- may join. For those it takes a second statement, whose snapshot is younger than the locks.
    IF h.condition IS NOT NULL THEN
        runs := due._query(due._path(h, 'condition'), due._check_statement(h, false), runs, NULL::due._run[]);
    END IF;
    RETURN runs;
END $$;
