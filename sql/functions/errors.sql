-- Whose fault an error is: the task's, its handler's, or nobody's.

-- True for errors that say nothing about the task: lock waits, a struggling server, and a cancel
-- that came before the task's own time limit. Only a task that runs alone has such a limit.
CREATE FUNCTION due._is_interference(state text, time_limit timestamptz) RETURNS boolean
LANGUAGE sql AS $$
    SELECT state IN ('55P03', '40P01', '40001', '53100', '58030')
        OR state = '57014' AND (clock_timestamp() >= time_limit) IS NOT TRUE
$$;

CREATE FUNCTION due._answer_error(h due.handlers, run due._run, state text, message text, time_limit timestamptz)
RETURNS due._run LANGUAGE plpgsql AS $$
DECLARE
    key_flaw text := CASE WHEN state LIKE '22%' THEN due._key_flaw(h, run.key) END;
BEGIN
    IF due._is_interference(state, time_limit) THEN
        RETURN due._answered(run, 'again');
    END IF;
    run.data := NULL;
    run.answer := CASE WHEN state = 'DUE01' THEN 'skipped'
                       WHEN state = 'DUE02' OR key_flaw IS NOT NULL THEN 'dead'
                       WHEN state = 'DUE03' THEN 'later'
                       ELSE 'failed' END;
    run.detail := due._one_line(coalesce(key_flaw,
        CASE WHEN state = '57014' THEN format('timed out after %ss', extract(epoch FROM h.timeout)::real) ELSE message END));
    RETURN run;
END $$;

-- Plans the very statements that a batch would run, and raises if one does not hold up.
-- Whoever defines a handler may lack rights that the daemon has.
CREATE FUNCTION due._verify(h due.handlers, need_rights boolean) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    part text;
    path text;
    hint text;
BEGIN
    FOREACH part IN ARRAY array_remove(ARRAY[
        CASE WHEN h._target IS NOT NULL THEN 'status check' END,
        CASE WHEN h.kind = 'cancel' THEN 'cancel' END,
        CASE WHEN h._call IS NOT NULL THEN 'call' END,
        CASE WHEN h.data IS NOT NULL THEN 'data' END], NULL)
    LOOP
        BEGIN
            path := due._path(h, CASE part WHEN 'status check' THEN 'condition' WHEN 'cancel' THEN 'also_set'
                                           WHEN 'call' THEN '_call' ELSE part END);
            PERFORM due._execute(path, 'EXPLAIN ' || CASE part
                WHEN 'status check' THEN due._check_statement(h, h.kind = 'cancel')
                WHEN 'cancel' THEN due._cancel_statement(h)
                WHEN 'call' THEN due._call_statement(h)
                WHEN 'data' THEN due._data_statement(h) END, '{}'::due._run[]);
        EXCEPTION WHEN OTHERS THEN
            IF due._is_interference(SQLSTATE, NULL) THEN
                RAISE;
            ELSIF need_rights OR SQLSTATE <> '42501' THEN
                GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
                RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('%s: %s%s', part, SQLERRM, '. ' || nullif(hint, ''));
            END IF;
        END;
    END LOOP;
END $$;

-- Why the current role cannot run this handler, or null.
CREATE FUNCTION due._problem(h due.handlers) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM due._verify(h, true);
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    -- A table that a migration has locked is not broken.
    RETURN CASE WHEN NOT due._is_interference(SQLSTATE, NULL) THEN due._one_line(SQLERRM) END;
END $$;
