-- Acting on tasks some of which may fail.

-- Raises what the commit would, and then leaves the constraints deferred as they were.
CREATE FUNCTION due._try_deferred_constraints(h due.handlers) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM due._execute(due._path(h, '_call'), 'SET CONSTRAINTS ALL IMMEDIATE', 0);
    RAISE SQLSTATE 'DUE00';
EXCEPTION WHEN SQLSTATE 'DUE00' THEN
    RETURN;
END $$;

-- False if a call of this very transaction has moved or withdrawn one of the tasks.
CREATE FUNCTION due._are_untouched(runs due._run[]) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN cardinality(runs) = (SELECT count(*) FROM due.tasks WHERE ctid = ANY (ARRAY(SELECT (unnest(runs)).tid)));
END $$;

-- Many tasks may want the same locked row, and one wait has shown that it stays locked.
CREATE FUNCTION due._lose_patience(state text) RETURNS text
LANGUAGE sql AS $$
    SELECT CASE WHEN state = '55P03' THEN set_config('lock_timeout', '1ms', true) END
$$;

-- Finds out which calls fail, and then undoes everything. Each call sees what those before it did.
-- It keeps at most "room" subtransactions. It gets through the first "reached" runs before the budget is spent.
CREATE FUNCTION due._rehearse(h due.handlers, runs due._run[], room integer, budget interval,
                              OUT reached integer, OUT passing due._run[], OUT failing due._run[])
LANGUAGE plpgsql AS $$
DECLARE
    statement text := due._call_statement(h);
    path      text := due._path(h, '_call');
    width     integer := (cardinality(runs) - 1) / least(room, 16) + 1;
    stop_at   timestamptz;
    part      due._run[];
    tried     record;
    unused    text;
BEGIN
    reached := 0;
    passing := '{}';
    failing := '{}';
    BEGIN
        -- A call may look for its task, and must find it finished, as it would in due._settle.
        PERFORM set_config('due.settling', 'on', true);
        PERFORM due._finish(h, runs, false, clock_timestamp());
        PERFORM set_config('due.settling', '', true);
        IF h.kind = 'cancel' THEN
            PERFORM due._cancel(h, runs);
        END IF;
        PERFORM due._wait_for_turn_to_call(h);
        stop_at := clock_timestamp() + budget;
        WHILE reached < cardinality(runs) AND (reached = 0 OR clock_timestamp() < stop_at) LOOP
            part := runs[reached + 1 : reached + width];
            tried := due._try_rows(path, statement, part);
            IF tried.state IS NOT NULL THEN
                IF tried.state LIKE '42%' AND due._problem(h) IS NOT NULL THEN
                    RAISE USING ERRCODE = tried.state, MESSAGE = tried.message;
                END IF;
                unused := due._lose_patience(tried.state);
                failing := failing || due._answer_error(h, part[tried.passed + 1], tried.state, tried.message, NULL);
                reached := reached + 1;
                -- The error undid the calls before it too.
                part := part[:tried.passed];
                unused := CASE WHEN tried.passed > 0 THEN due._execute(path, statement, part) END;
            END IF;
            passing := passing || part;
            reached := reached + tried.passed;
        END LOOP;
        RAISE SQLSTATE 'DUE00';
    EXCEPTION WHEN SQLSTATE 'DUE00' THEN
        RETURN;
    END;
END $$;

-- Acts in chunks. After an error it rehearses the rest and leaves out the calls that fail;
-- where that does not help, the chunks shrink until the task at fault stands alone.
-- It stops when the budget is spent, and before its subtransactions overflow the server's cache
-- of 64, which would slow down every session. Returns the runs that it settled, always from the front.
CREATE FUNCTION due._act_carefully(h due.handlers, runs due._run[], budget interval, time_limit timestamptz)
RETURNS due._run[] LANGUAGE plpgsql AS $$
DECLARE
    patience   text := current_setting('lock_timeout');
    stop_at    timestamptz;
    next       integer := 1;
    size       integer := 32;
    room       integer := 56;
    rehearsing boolean := false;
    chunk      due._run[];
    failing    due._run[];
    settled    due._run[] := '{}';
    failures   due._run[] := '{}';
BEGIN
    WHILE next <= cardinality(runs) AND (next = 1 OR room > 0 AND clock_timestamp() < stop_at) LOOP
        size := least(size, cardinality(runs) - next + 1);
        chunk := runs[next : next + size - 1];
        failing := '{}';
        EXIT WHEN next > 1 AND NOT due._are_untouched(chunk);
        BEGIN
            -- An earlier chunk may have changed these rows.
            IF h.kind = 'remind' AND next > 1 THEN
                chunk := due._prepare(h, chunk, true, NULL);
            END IF;
            IF rehearsing AND size > 1 AND due._with_answer(chunk, 'done', false) = '{}' THEN
                SELECT * INTO size, chunk, failing FROM due._rehearse(h, chunk, room, budget / 2);
            END IF;
            chunk := due._settle(h, chunk, false);
            PERFORM due._try_deferred_constraints(h);

            settled := settled || chunk;
            failures := failures || failing;
            next := next + size;
            room := room - 1;
            size := 2 * size;
        EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
            IF SQLSTATE = '57014' AND due._is_interference(SQLSTATE, time_limit) THEN
                RAISE;
            END IF;
            PERFORM due._lose_patience(SQLSTATE);

            IF size > 1 THEN
                size := CASE WHEN rehearsing OR h._call IS NULL THEN (size + 3) / 4 ELSE cardinality(runs) END;
                rehearsing := h._call IS NOT NULL;
            ELSIF NOT due._is_interference(SQLSTATE, time_limit) AND due._problem(h) IS NOT NULL THEN
                RAISE;
            ELSE
                failures := failures || due._answer_error(h, runs[next], SQLSTATE, SQLERRM, time_limit);
                next := next + 1;
            END IF;
        END;
        stop_at := coalesce(stop_at, clock_timestamp() + budget);
    END LOOP;
    PERFORM set_config('lock_timeout', patience, true);
    RETURN settled || due._settle(h, failures, true);
END $$;
