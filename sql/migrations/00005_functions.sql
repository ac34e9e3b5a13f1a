-- Code generated from sql/functions by "go generate ./sql/". DO NOT EDIT.

-- +goose Up
-- +goose StatementBegin
SET LOCAL check_function_bodies = off;
SET LOCAL search_path = pg_catalog, pg_temp;

-- functions/backfill.sql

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

-- functions/batch.sql

-- Work inside the database. A batch is one transaction, so there is nothing to recover.

-- Screens tasks for the action: those still 'done' afterwards are to be acted on.
CREATE FUNCTION due._prepare(h due.handlers, runs due._run[], careful boolean, time_limit timestamptz)
RETURNS due._run[] LANGUAGE plpgsql AS $$
BEGIN
    IF h.kind = 'remind' THEN
        runs := due._check(h, runs, time_limit);
    ELSIF h.kind = 'cancel' THEN
        IF careful THEN
            -- Only errors count from this pass. Any other answer waits for the row's lock.
            runs := ARRAY(
                SELECT CASE WHEN (screened).answer IN ('dead', 'failed') THEN screened ELSE run END
                FROM (SELECT unnest(runs) AS run,
                             unnest(due._check(h, runs, time_limit)) AS screened) AS pairs);
        END IF;
        runs := due._lock_and_check(h, runs);
    END IF;

    IF h._call IS NOT NULL AND (due._callee(h._call)).takes_data THEN
        runs := due._gather_data(h, runs, time_limit);
    END IF;
    RETURN runs;
END $$;

-- Runs picked tasks. The bold way has no subtransaction, and any error ends the whole batch;
-- the daemon then asks for the careful way.
CREATE FUNCTION due._run_inside(h due.handlers, runs due._run[], careful boolean, budget interval, time_limit timestamptz,
                                OUT settled due._run[], OUT actions integer, OUT first_left due._run)
LANGUAGE plpgsql AS $$
DECLARE
    acting due._run[];
BEGIN
    runs := due._prepare(h, runs, careful, time_limit);
    acting := due._with_answer(runs, 'done');

    -- Two tasks for one row cannot share a check, since the first may change what it finds.
    IF h.kind <> 'run' AND due._repeats_key(acting) THEN
        SELECT array_agg(run ORDER BY i) FILTER (WHERE turn = 1), (array_agg(run ORDER BY i) FILTER (WHERE turn = 2))[1:1]
        INTO acting, settled
        FROM (SELECT run, i, row_number() OVER (PARTITION BY (run).key ORDER BY i) AS turn
              FROM (SELECT unnest(acting) AS run, generate_series(1, cardinality(acting)) AS i) AS listed) AS numbered;
        first_left := settled[1];
        runs := due._with_answer(runs, 'done', false) || acting;
    END IF;

    IF NOT careful THEN
        settled := due._settle(h, runs, false);
        actions := cardinality(acting);
        RETURN;
    END IF;

    settled := due._settle(h, due._with_answer(runs, 'done', false), false);
    actions := cardinality(settled);
    settled := settled || due._act_carefully(h, acting, budget, time_limit);
    actions := cardinality(settled) - actions;
    IF actions < cardinality(acting)
       AND ((first_left.run_at, first_left.id) < (acting[actions + 1].run_at, acting[actions + 1].id)) IS NOT TRUE THEN
        first_left := acting[actions + 1];
    END IF;
END $$;

CREATE FUNCTION due._repeats_key(runs due._run[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN cardinality(runs) > (SELECT count(*) FROM (SELECT DISTINCT (unnest(runs)).key) AS keys);
END $$;

-- One batch of the daemon's. "alone" gives its one task the handler's whole timeout, which the
-- daemon has set as the statement's. "crowded" says that earlier batches have met on a lock.
CREATE FUNCTION due._batch(handler text, revision bigint, queue integer, from_at timestamptz, from_id bigint, most integer,
                           careful boolean, alone boolean, crowded boolean, traced boolean)
RETURNS due._progress LANGUAGE plpgsql AS $$
DECLARE
    started   timestamptz := clock_timestamp();
    gate      record := due._gate(handler, revision, most);
    h         due.handlers := gate.h;
    progress  due._progress := gate.refusal;
    picked    record;
    picked_at timestamptz;
    runs      due._run[];
    parents   jsonb;
    ran       record;
BEGIN
    IF progress.halt IS NOT NULL THEN
        RETURN progress;
    ELSIF NOT due._take_place('slot', handler, h.concurrency) THEN
        RETURN due._halt('busy');
    ELSIF most > 64 AND NOT due._take_place('large batch', handler, 2) THEN
        -- More of these would mostly step over each other's tasks, and take the application's cores to do it.
        RETURN due._halt('enough hands', '100 ms');
    END IF;

    picked := due._pick(h, queue, from_at, from_id, gate.allowed, started);
    runs := picked.runs;
    progress := picked.progress;
    IF runs = '{}' THEN
        progress.took := clock_timestamp() - started;
        RETURN progress;
    END IF;

    -- The time of a scan says nothing of the size of a batch, unless it had tasks to hold.
    picked_at := CASE WHEN progress.held > 0 THEN started ELSE clock_timestamp() END;
    IF crowded THEN
        PERFORM set_config('due.crowded', 'true', true);
    END IF;
    parents := CASE WHEN traced THEN due._traceparents(runs) END;
    ran := due._run_inside(h, runs, careful, '40 ms', CASE WHEN alone THEN now() + h.timeout END);
    -- The commit would run these with no timeout.
    PERFORM due._execute(due._path(h, '_call'), 'SET CONSTRAINTS ALL IMMEDIATE', 0);
    PERFORM due._spend_allowance(h, ran.actions);

    IF (ran.first_left).id IS NOT NULL THEN
        progress.halt := 'cut short';
        progress.picked := cardinality(ran.settled);
        progress.next_at := (ran.first_left).run_at;
        progress.next_id := (ran.first_left).id;
    END IF;
    progress.tally := due._tally(h, ran.settled, started, parents);
    progress.took := clock_timestamp() - picked_at;
    RETURN progress;
END $$;

-- functions/call.sql

-- The "call" action: a SQL function, once per task, in the tasks' order.

-- Makes the call for each due._run, and gives a row with its result as jsonb.
CREATE FUNCTION due._call_statement(h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    callee record := due._callee(h._call);
BEGIN
    IF h.data IS NOT NULL AND NOT callee.takes_data THEN
        RAISE invalid_function_definition USING MESSAGE =
            format('data is set, but %s does not take (key, payload jsonb)', callee.name);
    END IF;
    RETURN format(CASE WHEN callee.is_void THEN 'SELECT CASE WHEN %s(%s) IS NULL THEN NULL::jsonb END' ELSE 'SELECT pg_catalog.to_jsonb(%s(%s))' END,
                  callee.name, concat_ws(', ', '(_run).key::' || callee.key_type, CASE WHEN callee.takes_data THEN '(_run).data' END))
           || ' FROM (SELECT pg_catalog.unnest($1) AS _run) AS _runs';
END $$;

CREATE FUNCTION due._record_results(runs due._run[], results jsonb[], finished timestamptz) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
BEGIN
    UPDATE due.history SET result = returned.result
    FROM (SELECT (unnest(runs)).id, unnest(results) AS result) AS returned
    WHERE history.id = returned.id AND finished_at = finished AND returned.result IS NOT NULL;
END $$;

-- Calls that want the same rows, such as a product's stock, would only undo each other's batches.
-- Taking turns, one batch still does its other work while another makes its calls.
CREATE FUNCTION due._wait_for_turn_to_call(h due.handlers) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '60ms' AS $$
BEGIN
    IF current_setting('due.crowded', true) = 'true' THEN
        PERFORM pg_advisory_xact_lock(due._lock_id('calls', h.name));
    END IF;
END $$;

-- The tasks are in history by now, so the function sees them as finished, and may
-- schedule or withdraw tasks of the same key.
CREATE FUNCTION due._call(h due.handlers, runs due._run[], finished timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    results jsonb[];
BEGIN
    PERFORM due._wait_for_turn_to_call(h);
    results := due._query(due._path(h, '_call'), 'SELECT ARRAY(' || due._call_statement(h) || ')', runs, results);
    IF array_remove(results, NULL) <> '{}' THEN
        PERFORM due._record_results(runs, results, finished);
    END IF;
END $$;

-- functions/cancel.sql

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

-- functions/careful.sql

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

-- functions/check.sql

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

-- functions/claim.sql

-- Work outside the database: claim, commit, deliver, report.

-- Claims up to "most" tasks, and no more than "ahead" beyond the slots that are free.
CREATE FUNCTION due._claim(handler text, revision bigint, queue integer, from_at timestamptz, from_id bigint, most integer,
                           me bigint, claim bigint, slots integer, busy integer, ahead integer, alone boolean,
                           traced boolean DEFAULT false)
RETURNS due._progress LANGUAGE plpgsql AS $$
DECLARE
    started  timestamptz := clock_timestamp();
    gate     record := due._gate(handler, revision, most);
    h        due.handlers := gate.h;
    progress due._progress := gate.refusal;
    picked   record;
    runs     due._run[];
    parents  jsonb;
    claimed  integer;
BEGIN
    IF progress.halt IS NOT NULL THEN
        RETURN progress;
    ELSIF NOT due._is_live(me) THEN
        RETURN due._halt('busy');
    END IF;

    slots := due._hold_slots(handler, me, slots, busy);
    most := least(gate.allowed, slots - busy + ahead);
    IF slots = 0 OR most <= 0 THEN
        progress := due._halt('no slot');
        progress.slots := slots;
        RETURN progress;
    END IF;

    picked := due._pick(h, queue, from_at, from_id, most, started);
    runs := picked.runs;
    progress := picked.progress;
    progress.slots := slots;
    IF runs = '{}' THEN
        progress.took := clock_timestamp() - started;
        RETURN progress;
    END IF;

    runs := due._prepare(h, runs, true, CASE WHEN alone THEN now() + h.timeout END);
    claimed := due._mark_claimed(runs, me, claim);
    PERFORM due._spend_allowance(h, claimed);

    IF claimed < cardinality(runs) THEN
        runs := due._with_answer(runs, 'done', false);
        parents := CASE WHEN traced THEN due._traceparents(runs) END;
        progress.tally := due._tally(h, due._settle(h, runs, false), started, parents);
    ELSIF h.rate_limit IS NULL THEN
        -- If a crash loses this commit, the tasks are delivered once more, which is allowed.
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;
    progress.took := clock_timestamp() - started;
    RETURN progress;
END $$;

CREATE FUNCTION due._mark_claimed(runs due._run[], me bigint, claim bigint) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    claimed integer;
BEGIN
    UPDATE due.tasks SET _daemon = me, _claim = claim, _upserted = NULL, _blocked = NULL
    WHERE ctid = ANY (ARRAY(SELECT (run).tid FROM (SELECT unnest(runs) AS run) AS listed WHERE (run).answer = 'done'));
    GET DIAGNOSTICS claimed = ROW_COUNT;
    RETURN claimed;
END $$;

-- The tasks of a claim. They are read after it commits: the rows can be large, and a daemon
-- that froze while receiving them must not be holding locks.
CREATE FUNCTION due._deliveries(name text, me bigint, claim bigint, alone boolean)
RETURNS TABLE (id bigint, key text, attempt integer, run_at timestamptz, set_for timestamptz, born timestamptz,
               start_by timestamptz, traceparent text, cause jsonb, data jsonb, answer text, detail text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    h    due.handlers := due._handler(name);
    runs due._run[];
BEGIN
    IF h.data IS NULL THEN
        RETURN QUERY
        SELECT t.id, t.key, t.attempt, t.run_at, t.set_for, t.born, least(t.expires_at, t.set_for + h.max_lateness),
               t.traceparent, t.cause, t.payload, NULL, NULL
        FROM due._claimed t WHERE _daemon = me AND _claim = claim;
        RETURN;
    END IF;

    runs := due._gather_data(h, ARRAY(SELECT due._new_run(t.tid, t.id, t.run_at, t.attempt, t.key, NULL)
                                      FROM due._claimed t WHERE _daemon = me AND _claim = claim),
                             CASE WHEN alone THEN now() + h.timeout END);
    RETURN QUERY
    SELECT t.id, t.key, t.attempt, t.run_at, t.set_for, t.born, least(t.expires_at, t.set_for + h.max_lateness),
           t.traceparent, t.cause, coalesce((run).data, 'null'), nullif((run).answer, 'done'), (run).detail
    FROM (SELECT unnest(runs) AS run) AS listed,
         LATERAL (SELECT * FROM due._claimed c WHERE c.tid = (run).tid LIMIT 1) AS t;
END $$;

CREATE VIEW due._claimed AS
SELECT ctid AS tid, id, key, attempt, run_at, coalesce(_set_for, run_at) AS set_for,
       coalesce(_renewed_at, created_at) AS born, expires_at, traceparent, cause, payload, _daemon, _claim
FROM due.tasks;

-- Locks reported tasks whose claims still stand. "postponed" are those that the application has locked.
CREATE FUNCTION due._lock_claimed(me bigint, ids bigint[], claims bigint[], answers text[], details text[], results text[],
                                  delays interval[], OUT runs due._run[], OUT postponed bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- IS NOT DISTINCT FROM keeps the planner on the primary key.
    runs := ARRAY(
        SELECT ROW(t.ctid, r.id, t.run_at, t.attempt, t.key, r.answer, due._one_line(r.detail), due._to_json(r.result), r.delay)::due._run
        FROM (SELECT unnest(ids) AS id, unnest(claims) AS claim, unnest(answers) AS answer,
                     unnest(details) AS detail, unnest(results) AS result, unnest(delays) AS delay) AS r,
             LATERAL (SELECT ctid, run_at, attempt, key FROM due.tasks
                      WHERE id = r.id AND (_daemon, _claim) IS NOT DISTINCT FROM (me, r.claim)
                      FOR UPDATE SKIP LOCKED) AS t);
    IF cardinality(runs) < cardinality(ids) THEN
        postponed := ARRAY(
            SELECT r.id FROM unnest(ids, claims) AS r (id, claim),
                 LATERAL (SELECT FROM due.tasks
                          WHERE id = r.id AND (_daemon, _claim) IS NOT DISTINCT FROM (me, r.claim) LIMIT 1) AS t
            EXCEPT SELECT (unnest(runs)).id);
    END IF;
END $$;

-- A response as JSON if jsonb can hold it, else as a string.
CREATE FUNCTION due._to_json(response text) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN response::jsonb;
EXCEPTION WHEN data_exception OR statement_too_complex THEN
    RETURN to_jsonb(response);
END $$;

-- Records the answers to deliveries. An answer to a claim that was taken over, moved or
-- withdrawn changes nothing.
CREATE FUNCTION due._report(handler text, me bigint, ids bigint[], claims bigint[], answers text[], details text[],
                            results text[], delays interval[], OUT postponed bigint[], OUT tally jsonb)
LANGUAGE plpgsql AS $$
DECLARE
    h      due.handlers;
    locked record;
BEGIN
    SELECT * INTO h FROM due.handlers WHERE name = handler COLLATE "C";
    IF h.ordered THEN
        PERFORM pg_advisory_xact_lock(due._lock_id('turn', handler));
    END IF;
    locked := due._lock_claimed(me, ids, claims, answers, details, results, delays);
    postponed := locked.postponed;
    tally := due._tally(h, due._settle(h, locked.runs, true), NULL);
END $$;

-- functions/daemons.sql

-- Daemons: heartbeats, what each can run, and taking over from one that has gone.

-- Holds off a takeover until the caller's transaction ends.
CREATE FUNCTION due._is_live(me bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock_shared(due._lock_id('daemon', me::text)) THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM due._daemons WHERE id = me AND state = 'live');
END $$;

CREATE FUNCTION due._heartbeat(me bigint, lease interval, OUT live boolean, OUT others_gone boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A busy disk or a slow replica must not make a daemon look dead.
    PERFORM set_config('synchronous_commit', 'off', true);
    UPDATE due._daemons SET seen_at = clock_timestamp() WHERE id = me AND state = 'live';
    live := FOUND;
    others_gone := EXISTS (SELECT FROM due._daemons
                           WHERE state IN ('stopped', 'lost') OR state = 'live' AND seen_at < clock_timestamp() - lease);
END $$;

-- Gives a number that changes when any handler does, and the problems of the named ones.
CREATE FUNCTION due._examine(names text[], OUT fingerprint text, OUT problems jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms' AS $$
BEGIN
    SELECT concat(count(*), ' ', sum(_revision)) INTO fingerprint FROM due.handlers;
    SELECT coalesce(jsonb_object_agg(name, due._problem(h)), '{}') INTO problems FROM due.handlers h WHERE name = ANY (names);
END $$;

-- The handlers, as the daemon reads them.
CREATE FUNCTION due._definitions() RETURNS SETOF jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_jsonb(h) || jsonb_build_object('inside', kind = 'cancel' OR call IS NOT NULL,
                                             'timeout', (extract(epoch FROM timeout) * 1e9)::bigint)
    FROM due.handlers h
$$;

-- Records the problem of each handler that this daemon would run; empty for one that it can.
CREATE FUNCTION due._announce(me bigint, handlers text[], problems text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM due._runners WHERE daemon = me AND handler NOT IN (SELECT unnest(handlers));
    INSERT INTO due._runners (handler, daemon, problem)
    SELECT handler, me, nullif(problem, '') FROM unnest(handlers, problems) AS now (handler, problem)
    EXCEPT SELECT handler, daemon, problem FROM due._runners WHERE daemon = me
    ON CONFLICT (handler, daemon) DO UPDATE SET problem = excluded.problem;
    PERFORM due._show_problems();
END $$;

-- A handler has a problem when every live daemon that would run it says so.
CREATE FUNCTION due._show_problems() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH changed AS (
        SELECT h.name, said.problem FROM due.handlers h
        JOIN (SELECT handler, CASE WHEN every(problem IS NOT NULL) THEN min(problem)
                                   ELSE due._timer_problem(handler) END AS problem
              FROM due._runners WHERE daemon IN (SELECT id FROM due._daemons WHERE state = 'live')
              GROUP BY handler) AS said ON said.handler = h.name
        WHERE h.problem IS DISTINCT FROM said.problem
        FOR NO KEY UPDATE OF h SKIP LOCKED)
    UPDATE due.handlers h SET problem = changed.problem FROM changed WHERE h.name = changed.name;
END $$;

-- Returns a daemon's claims to the queue: the given ones, or all. True if none is left.
--
-- After a crash nobody knows which task, if any, was the cause. All are charged, but only one that
-- has seen more crashes than each of its neighbours can die of it. From the second crash on they
-- come back one by one, so that the culprit soon stands alone.
CREATE FUNCTION due._release_claims(holder bigint, claims bigint[], crashed boolean) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    held record;
BEGIN
    FOR held IN
        WITH locked AS MATERIALIZED (
            SELECT ctid, id, run_at, attempt, key, handler, coalesce(_crashes, 0) AS crashes FROM due.tasks
            WHERE _daemon = holder AND (claims IS NULL OR _claim = ANY (claims))
            FOR UPDATE SKIP LOCKED
        ), ranked AS (
            SELECT *, count(*) OVER (ORDER BY crashes DESC) = 1 AS stands_alone,
                      row_number() OVER (ORDER BY crashes DESC, random()) - 1 AS place
            FROM locked)
        SELECT h, array_agg(ROW(r.ctid, r.id, r.run_at, r.attempt, r.key,
                   CASE WHEN NOT crashed THEN 'again'
                        WHEN stands_alone AND r.attempt + 1 >= h.max_attempts THEN 'dead'
                        ELSE 'lost' END,
                   'the daemon that was running it stopped answering', NULL,
                   CASE WHEN crashed AND crashes > 0 THEN least(place, 50) * interval '100 ms' ELSE '0' END)::due._run) AS runs
        FROM ranked r JOIN due.handlers h ON h.name = r.handler
        GROUP BY h.name
    LOOP
        PERFORM due._settle(held.h, held.runs, true);
    END LOOP;
    RETURN NOT EXISTS (SELECT FROM due.tasks WHERE _daemon = holder AND (claims IS NULL OR _claim = ANY (claims)));
END $$;

-- Ends the daemons whose lease has run out, and frees what they and stopped ones held.
-- Returns how many it found lost.
CREATE FUNCTION due._take_over(lease interval) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    other due._daemons;
    lost  integer := 0;
BEGIN
    FOR other IN
        SELECT * FROM due._daemons
        WHERE state IN ('stopped', 'lost') OR state = 'live' AND seen_at < clock_timestamp() - lease
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(due._lock_id('daemon', other.id::text));
        IF other.state = 'live' THEN
            other.state := 'lost';
            lost := lost + 1;
        END IF;
        IF due._release_claims(other.id, NULL, other.state = 'lost') THEN
            other.state := 'gone';
        END IF;
        UPDATE due._daemons SET state = other.state WHERE id = other.id;
        UPDATE due._runners SET slots = 0 WHERE daemon = other.id AND slots > 0;
    END LOOP;

    -- The last few stay, for last_seen in due.status.
    DELETE FROM due._daemons WHERE id IN (
        SELECT id FROM due._daemons WHERE state = 'gone' ORDER BY seen_at DESC OFFSET 10);
    PERFORM due._show_problems();
    RETURN lost;
END $$;

CREATE FUNCTION due._retire(me bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE due._daemons SET state = 'stopped', seen_at = clock_timestamp() WHERE id = me AND state = 'live';
    PERFORM due._take_over(NULL);
END $$;

-- Those of the named handlers that have a task due, put off by a lock, or running.
CREATE FUNCTION due._unfinished(names text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT head.handler FROM due._heads() AS head
        WHERE head.handler = ANY (names) AND (head.run_at <= now() OR (due._blocked(head.handler)).count > 0)
        UNION
        SELECT handler FROM due.tasks WHERE _daemon IS NOT NULL AND handler = ANY (names));
END $$;

-- functions/enqueue.sql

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

-- functions/errors.sql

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

-- functions/follow_up.sql

-- What finishing a task sets off, in the transaction that finishes it.

CREATE FUNCTION due._outcome_topics(handler text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY['due.' || handler || '.done', 'due.' || handler || '.skipped', 'due.' || handler || '.expired',
                 'due.' || handler || '.dead', 'due.' || handler || '.withdrawn']
$$;

CREATE FUNCTION due._is_followed(h due.handlers) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN h.ordered OR EXISTS (
        SELECT FROM due.subscriptions WHERE topic = ANY (due._outcome_topics(h.name) || 'due.dead'::text));
END $$;

CREATE FUNCTION due._follow_up(h due.handlers, ids bigint[], at timestamptz) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    finished tid[];
    keys     text[];
    windows  boolean;
BEGIN
    SELECT array_agg(f.ctid), array_agg(f.key), bool_or(f.idempotency_key IS NOT NULL) INTO finished, keys, windows
    FROM unnest(ids) AS listed (id),
         LATERAL (SELECT ctid, key, idempotency_key FROM due.history WHERE id = listed.id AND finished_at = at LIMIT 1) AS f;

    -- What a dead task sets off is marked, however far down the chain, so that it cannot set itself off.
    INSERT INTO due.tasks (handler, key, run_at, payload, traceparent, cause, _origin)
    SELECT s.handler, f.key, at + s.delay, f.payload, f.traceparent,
           jsonb_build_object('topic', s.topic, 'task_id', f.id::text, 'outcome', f.outcome, 'detail', f.detail, 'result', f.result),
           CASE WHEN s.topic = 'due.dead' OR f._origin = 'due.dead' THEN 'due.dead' ELSE 'topic' END
    FROM due.history f,
         LATERAL (SELECT * FROM due.subscriptions
                  WHERE topic IN ('due.' || f.handler || '.' || f.outcome,
                                  CASE WHEN f.outcome = 'dead' AND f._origin IS DISTINCT FROM 'due.dead' THEN 'due.dead' END)
                  OFFSET 0) AS s
    WHERE f.ctid = ANY (finished);

    IF windows THEN
        UPDATE due._idempotency SET lapses_at = at + h.idempotency_window WHERE ctid = ANY (ARRAY(
            SELECT i.ctid FROM due.history f,
                 LATERAL (SELECT ctid FROM due._idempotency WHERE idempotency_key = f.idempotency_key AND task_id = f.id OFFSET 0) AS i
            WHERE f.ctid = ANY (finished)));
    END IF;
    IF h.ordered THEN
        PERFORM due._release_keys(h.name, keys);
    END IF;
    IF NOT h.record_done THEN
        DELETE FROM due.history WHERE ctid = ANY (finished) AND outcome = 'done';
    END IF;
END $$;

-- functions/handler_names.sql

-- What a handler's names mean. The search_path of the statement that gives them decides it.

CREATE FUNCTION due._qualified_table(target text, path text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    meant regclass := due._query(path, 'SELECT to_regclass($1)', target, NULL::regclass);
    rel   pg_class;
BEGIN
    SELECT * INTO rel FROM pg_class WHERE oid = meant;
    IF NOT FOUND THEN
        RAISE undefined_table USING MESSAGE = format('there is no table %s%s', target, due._did_you_mean(target, due._query(
            path, 'SELECT $1::text[]', ARRAY(
                SELECT oid::regclass FROM pg_class
                WHERE relkind IN ('r', 'p') AND relnamespace::regnamespace::text !~ '^(pg_|due$|information_schema$)'),
            NULL::text[])));
    ELSIF rel.relkind NOT IN ('r', 'p') OR rel.relpersistence = 't' THEN
        RAISE wrong_object_type USING MESSAGE = format('target %s must be a table, and not a temporary one', target);
    END IF;
    RETURN format('%s.%I', rel.relnamespace::regnamespace, rel.relname);
END $$;

-- The function with its schema, and with its argument types if "call" gives them.
CREATE FUNCTION due._qualified_call(call text, path text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    named   text := substring(call FROM '^(?:"[^"]*"|[^"(])*');
    parts   text[] := parse_ident(named);
    schemas name[] := due._query(path, 'SELECT current_schemas(true)', 0, NULL::name[]);
    meant   text;
BEGIN
    IF substr(call, length(named) + 1) !~ E'^(\\(\\s*\\))?$' THEN
        SELECT format('%s.%I(%s)', pronamespace::regnamespace, proname, oidvectortypes(proargtypes)) INTO meant
        FROM pg_proc WHERE oid = (SELECT due._query(path, 'SELECT to_regprocedure($1)', call, NULL::regprocedure));
    ELSIF cardinality(parts) = 2 THEN
        meant := format('%I.%I', parts[1], parts[2]);
    ELSIF cardinality(parts) = 1 THEN
        -- Whoever names a function of their own "log" does not mean the logarithm.
        SELECT format('%I.%I', nspname, proname) INTO meant FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
        WHERE proname = parts[1]::name AND nspname = ANY (schemas) AND n.oid <> pg_my_temp_schema()
        ORDER BY nspname = 'pg_catalog', array_position(schemas, nspname) LIMIT 1;
    END IF;

    IF meant IS NULL THEN
        RAISE undefined_function USING MESSAGE = format('function %s does not exist%s', call,
            due._did_you_mean(parts[cardinality(parts)], ARRAY(
                SELECT proname::text FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
                WHERE nspname = ANY (schemas) AND nspname <> 'pg_catalog')));
    END IF;
    RETURN meant;
END $$;

-- Raises if every cancel would fail or repeat, and warns of columns that it would leave stale.
CREATE FUNCTION due._verify_set_status(h due.handlers) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    cancelled text := format('(SELECT %L::%s AS %I) AS cancelled', h.set_status, due._column_type(h, h.status_column), h.status_column);
    rule      record;
    stale     text;
BEGIN
    FOR rule IN
        SELECT format('NOT (%s)', due._status_test(h)) AS test, 'is one of when_status; give a status outside it' AS flaw
        UNION ALL
        SELECT pg_get_expr(conbin, conrelid), format('breaks the constraint %I; give a status that it allows', conname)
        FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND conkey = ARRAY[attnum]
        WHERE conrelid = h._target::regclass AND contype = 'c' AND attname = h.status_column::name
    LOOP
        IF NOT due._query(due._path(h, '_target'), format('SELECT %s FROM %s', rule.test, cancelled), 0, NULL::boolean) THEN
            RAISE check_violation USING MESSAGE = format('set_status %L %s', h.set_status, rule.flaw);
        END IF;
    END LOOP;

    SELECT string_agg(quote_ident(attname), ' and ') INTO stale FROM pg_attribute
    WHERE attrelid = h._target::regclass AND attnum > 0 AND attgenerated = ''
      AND attname ~* '^((updated|modified)_?(at|on)|(lock_?|row_?)?version)$'
      AND coalesce(h.also_set, '') !~* (E'\\m' || attname || E'\\M');
    IF stale IS NOT NULL THEN
        RAISE NOTICE 'handler "%": a cancel will not change % of %', h.name, stale, h.target
            USING HINT = 'Unless a trigger keeps it current, add it to also_set.';
    END IF;
END $$;

-- Fixes the meaning of the names that this statement gives. The others keep the meaning they had.
CREATE FUNCTION due._resolve(h due.handlers, was due.handlers, schemas name[]) RETURNS due.handlers
LANGUAGE plpgsql AS $$
DECLARE
    path text := (SELECT string_agg(quote_ident(name), ', ') FROM unnest(schemas) AS name WHERE name !~ '^pg_');
BEGIN
    h._target := CASE WHEN h.target = was.target AND to_regclass(was._target) IS NOT NULL THEN was._target
                      WHEN h.target IS NOT NULL THEN due._qualified_table(h.target, path) END;
    h._call := CASE WHEN h.call = was.call AND was.problem IS NULL THEN was._call
                    WHEN h.call IS NOT NULL THEN due._qualified_call(h.call, path) END;
    SELECT jsonb_object_agg(key, CASE WHEN value = to_jsonb(was) ->> key THEN was._paths ->> key ELSE path END) INTO h._paths
    FROM jsonb_each_text(to_jsonb(h)) WHERE key IN ('_target', 'condition', 'also_set', '_call', 'data') AND value IS NOT NULL;

    -- Left out on a table that has a status, it would remind about paid orders too.
    IF h.kind = 'remind' AND h.when_status IS NULL AND h.condition IS NULL AND EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = h._target::regclass AND attname = h.status_column::name) THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%s has the column "%s"; set when_status, or set condition to ''true'' to act in every status', h.target, h.status_column);
    END IF;

    IF (h._target, h.key_column) IS DISTINCT FROM (was._target, was.key_column) THEN
        h._key_name := NULL;
    END IF;
    PERFORM due._verify(h, false);
    IF h._target IS NOT NULL THEN
        SELECT name, number INTO h._key_name, h._key_number FROM due._target_key(h);
    END IF;
    IF h.kind = 'cancel' THEN
        PERFORM due._verify_set_status(h);
    END IF;
    RETURN h;
EXCEPTION WHEN OTHERS THEN
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('handler "%s": %s', h.name, SQLERRM);
END $$;

-- functions/handler_rules.sql

-- What is wrong with a handler's row, as far as the row itself shows. Each gives null if nothing is.

CREATE FUNCTION due._kind_flaw(h due.handlers) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN (octet_length(h.name) BETWEEN 1 AND 128) IS NOT TRUE OR h.name ~ '[,[:cntrl:]]' OR due._plain_spaces(h.name) ~ '^ | $' THEN
            'give a name of 1 to 128 bytes, with no comma and no space at either end'
        WHEN (h.kind IN ('cancel', 'remind', 'run')) IS NOT TRUE THEN format('kind is %L; give cancel, remind or run', h.kind)
        WHEN h.kind = 'run' AND num_nonnulls(h.target, h.key_column, h.when_status, h.condition) > 0 THEN
            'kind run makes no status check; use kind remind, or leave out target, key_column, when_status and condition'
        WHEN h.kind <> 'run' AND h.target IS NULL THEN format('kind %s needs a target, the table whose rows it checks', h.kind)
        WHEN h.when_status = '{}' OR array_ndims(h.when_status) > 1 OR (h.when_status @> h.when_status) IS FALSE THEN
            format('when_status is %L; list one or more statuses and no null, as in ''{unpaid}''', h.when_status)
        WHEN h.kind = 'cancel' THEN CASE
            WHEN h.when_status IS NULL THEN 'kind cancel needs when_status, the statuses to cancel in, as in ''{unpaid}'''
            WHEN h.set_status IS NULL THEN 'kind cancel needs set_status, the status to set, as in ''cancelled'''
            WHEN num_nonnulls(h.url, h.email_to, h.go_func) > 0 THEN format(
                'kind cancel works inside the database; for url, email_to or go_func subscribe another handler to due.%s.done', h.name)
            WHEN h.data IS NOT NULL AND h.call IS NULL THEN 'data is set, but there is no call to give it to' END
        WHEN num_nonnulls(h.set_status, h.also_set) > 0 THEN format('set_status and also_set are for kind cancel, not %s', h.kind)
        WHEN num_nonnulls(h.call, h.url, h.email_to, h.go_func) <> 1 THEN
            format('kind %s needs exactly one of call, url, email_to and go_func', h.kind)
    END
$$;

-- No message here quotes the url or the secret: either may hold what must stay out of logs.
CREATE FUNCTION due._action_flaw(h due.handlers) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN h.url !~* E'^((https?|amqps?)://[^/?#\\s]|\\$\\{\\w+\\})' OR h.url ~ E'\\s' THEN
            'url must start with http://, https://, amqp:// or amqps:// and a host, and hold no space'
        WHEN substring(h.url FROM E'^\\w+://[^/?#:]*:([^/?#]*)@') !~ E'^(\\$\\{\\w+\\})*$'
             -- A password with an unescaped / ? or # in it looks like a port, and then a path.
             OR h.url ~* '^amqps?://[^/?#@]*:[^@]*[/#][^?]*@' OR h.url ~ '^[A-Za-z]+://[^/?#@:[]*:[0-9]*[^0-9/?#@$][^@]*[/?#][^@]*@' THEN
            'url holds a password; write ${NAME} in its place, and set PGDUE_SECRET_NAME for the daemon'
        WHEN h.url ~* '^http' AND h.secret IS NULL THEN
            'an http url needs secret: SHOP to sign with PGDUE_SECRET_SHOP, or none to send unsigned'
        WHEN h.url ~* '^amqp' AND lower(h.secret) <> 'none' THEN 'an amqp message is not signed; leave out secret'
        WHEN h.secret !~ E'^\\w{1,100}$' OR h.secret ~* '^whsec_' THEN
            'secret must be a name, not the secret itself: SHOP signs with PGDUE_SECRET_SHOP'
        WHEN h.url IS NULL AND (h.secret IS NOT NULL OR h.raw_body) THEN 'secret and raw_body need a url'
        WHEN h.headers IS NOT NULL AND h.url IS NULL AND h.email_to IS NULL THEN 'headers need a url or email_to'
        WHEN jsonb_typeof(h.headers) <> 'object' THEN 'headers must be an object of strings, as in {"X-Api-Key": "${SHOP}"}'
        WHEN h.email_to IS NULL AND num_nonnulls(h.email_subject, h.email_text, h.email_html) > 0 THEN
            'email_subject, email_text and email_html need email_to'
        WHEN h.email_to IS NOT NULL AND (h.email_subject IS NULL OR num_nonnulls(h.email_text, h.email_html) = 0) THEN
            'email_to needs email_subject, and email_text or email_html'
        ELSE (SELECT format('header "%s" must have a name without spaces or colons, and a string on one line as its value', key)
              FROM jsonb_each(h.headers)
              WHERE key !~ '^[!#$%&''*+.^_`|~0-9A-Za-z-]+$' OR jsonb_typeof(value) <> 'string' OR value #>> '{}' ~ E'[\\r\\n]'
              LIMIT 1)
    END
$$;

CREATE FUNCTION due._policy_flaw(h due.handlers) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('%s is %s; give %s', name, value, remedy)
    FROM (VALUES
        ('max_attempts', h.max_attempts::text, h.max_attempts >= 1, '1 or more'),
        ('backoff', h.backoff::text, h.backoff BETWEEN '0' AND '100 years', '0 to 100 years'),
        ('backoff_factor', h.backoff_factor::text, h.backoff_factor BETWEEN 1 AND 1000, '1 to 1000'),
        ('max_backoff', h.max_backoff::text, h.max_backoff BETWEEN h.backoff AND '100 years',
         format('at least backoff, which is %s, and at most 100 years', h.backoff)),
        ('timeout', h.timeout::text, h.timeout BETWEEN '10 ms' AND '24 hours', '10 ms to 24 hours'),
        ('max_lateness', h.max_lateness::text, h.max_lateness BETWEEN '1 ms' AND '100 years', '1 ms to 100 years, or null'),
        ('concurrency', h.concurrency::text, h.concurrency >= 1, '1 or more, or null for no limit; to stop the handler set paused'),
        ('rate_limit', h.rate_limit::text, h.rate_limit >= 1, '1 or more, or null for no limit'),
        ('rate_period', h.rate_period::text, h.rate_period BETWEEN '1 ms' AND '100 years', '1 ms to 100 years'),
        ('pause_at_limit', 'true', NOT h.pause_at_limit OR h.rate_limit IS NOT NULL, 'a rate_limit to pause at'),
        ('max_backlog', h.max_backlog::text, h.max_backlog >= 1, '1 or more, or null for no limit'),
        ('idempotency_window', h.idempotency_window::text, h.idempotency_window BETWEEN '0' AND '100 years', '0 to 100 years')
    ) AS rule (name, value, holds, remedy)
    WHERE NOT holds LIMIT 1
$$;

-- functions/handlers.sql

-- Defining, changing and deleting handlers.

CREATE FUNCTION due._default_timeout(kind text) RETURNS interval
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE kind WHEN 'cancel' THEN interval '2 seconds' ELSE '30 seconds' END
$$;

-- The row to store for the one that a statement gives.
CREATE FUNCTION due._defined(new due.handlers, old due.handlers, schemas name[]) RETURNS due.handlers
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trimmed constant text[] := '{kind,target,condition,also_set,call,url,secret,data,email_to,go_func,fallback}';
    meaning constant text[] := '{kind,target,key_column,status_column,when_status,condition,set_status,also_set,call,data}';
    changed text[];
BEGIN
    new := jsonb_populate_record(new, (
        SELECT jsonb_object_agg(name, nullif(btrim(to_jsonb(new) ->> name, E' \t\r\n'), '')) FROM unnest(trimmed) AS name));
    new.kind := lower(new.kind);
    IF new.timeout IS NULL OR new.kind <> old.kind AND new.timeout = old.timeout AND old.timeout = due._default_timeout(old.kind) THEN
        new.timeout := due._default_timeout(new.kind);
    END IF;
    -- Whoever asks for a day between attempts should not get the default six hours.
    IF new.max_backoff = '6 hours' THEN
        new.max_backoff := greatest(new.max_backoff, new.backoff);
    END IF;

    changed := ARRAY(SELECT key FROM jsonb_each(to_jsonb(new)) WHERE value IS DISTINCT FROM to_jsonb(old) -> key);
    IF changed = '{problem}' THEN
        RETURN new;
    END IF;

    PERFORM due._refuse('handler', new.name, coalesce(due._kind_flaw(new), due._action_flaw(new), due._policy_flaw(new)));
    -- A broken handler can still be paused or tuned. Writing it again unchanged looks its names up anew.
    IF changed && meaning OR old.problem IS NOT NULL AND changed = '{}' THEN
        new := due._resolve(new, old, schemas);
        new.problem := NULL;
    ELSIF changed = '{}' THEN
        RETURN new;
    END IF;

    IF new.paused AND NOT old.paused THEN
        -- Waits for the batches and claims under way. The brake's own batch has the turn, and so is the only one.
        IF new.braked_at IS NOT DISTINCT FROM old.braked_at THEN
            PERFORM pg_advisory_xact_lock(due._lock_id('pause', old.name));
        END IF;
    ELSIF NOT new.paused THEN
        new.braked_at := NULL;
    END IF;
    new._revision := extract(epoch FROM clock_timestamp()) * 1e6;
    RETURN new;
END $$;

-- It runs under the caller's search_path in order to read it, and so must do nothing else.
CREATE FUNCTION due._define_handler() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RETURN due._defined(new, old, pg_catalog.current_schemas(false));
END $$;

CREATE TRIGGER define BEFORE INSERT OR UPDATE ON due.handlers
    FOR EACH ROW EXECUTE FUNCTION due._define_handler();

-- After the statement, so that one INSERT can define a handler and its fallback in any order.
-- The trigger's name sorts before those of the foreign key, whose message is less help.
CREATE FUNCTION due._check_fallback() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM due._handler(new.fallback);
    PERFORM due._refuse_loop(new.name);
    RETURN NULL;
END $$;

CREATE TRIGGER "Check fallback" AFTER INSERT OR UPDATE OF fallback ON due.handlers
    FOR EACH ROW WHEN (new.fallback IS NOT NULL) EXECUTE FUNCTION due._check_fallback();

CREATE FUNCTION due._keep_busy_handler() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    busy text := (
        SELECT name FROM (SELECT name FROM due.handlers WHERE TG_OP = 'TRUNCATE' UNION SELECT old.name) AS going
        WHERE due._count_queued(name, 'infinity', 1) > 0
           OR due._count_held(name, 1) > 0
           OR EXISTS (SELECT FROM due.tasks WHERE _daemon IS NOT NULL AND handler = name)
        LIMIT 1);
BEGIN
    IF busy IS NOT NULL THEN
        RAISE restrict_violation USING MESSAGE = format(
            'handler "%s" has unfinished tasks; let them run, or withdraw them with DELETE FROM due.tasks WHERE handler = %1$L', busy);
    END IF;
    RETURN coalesce(new, old);
END $$;

CREATE TRIGGER keep_busy BEFORE DELETE ON due.handlers
    FOR EACH ROW EXECUTE FUNCTION due._keep_busy_handler();
CREATE TRIGGER keep_busy_name BEFORE UPDATE OF name ON due.handlers
    FOR EACH ROW WHEN (new.name <> old.name) EXECUTE FUNCTION due._keep_busy_handler();
CREATE TRIGGER keep_all_busy BEFORE TRUNCATE ON due.handlers
    FOR EACH STATEMENT EXECUTE FUNCTION due._keep_busy_handler();

-- functions/limits.sql

-- What holds a handler back across all daemons: pausing, concurrency and the rate limit.

CREATE FUNCTION due._lock_id(purpose text, name text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended('pgdue ' || purpose || ' ' || name COLLATE "C", 0)
$$;

CREATE FUNCTION due._halt(reason text, rest interval DEFAULT NULL) RETURNS due._progress
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(0, NULL, NULL, NULL, reason, rest, NULL, NULL, NULL)::due._progress
$$;

-- Opens a batch or a claim: gives the handler and how many tasks it may take, or a refusal.
CREATE FUNCTION due._gate(handler text, revision bigint, most integer,
                          OUT h due.handlers, OUT allowed integer, OUT refusal due._progress)
LANGUAGE plpgsql AS $$
DECLARE
    period due._periods;
BEGIN
    -- Pausing takes this lock too, so the row read next is either paused or stays unpaused to the end.
    IF NOT pg_try_advisory_xact_lock_shared(due._lock_id('pause', handler)) THEN
        refusal := due._halt('busy');
        RETURN;
    END IF;
    SELECT * INTO h FROM due.handlers WHERE name = handler COLLATE "C" AND _revision = revision AND NOT paused;
    IF NOT FOUND THEN
        refusal := due._halt('changed');
        RETURN;
    END IF;

    allowed := most;
    -- These two decide from what earlier batches did, so their batches take turns.
    IF (h.rate_limit IS NOT NULL OR h.ordered) AND NOT pg_try_advisory_xact_lock(due._lock_id('turn', handler)) THEN
        refusal := due._halt('busy');
    ELSIF h.rate_limit IS NOT NULL THEN
        SELECT * INTO period FROM due._periods p WHERE p.handler = h.name AND started_at + h.rate_period > clock_timestamp();
        allowed := least(most, h.rate_limit - coalesce(period.used, 0));
        IF allowed <= 0 THEN
            refusal := due._halt('rate limit', period.started_at + h.rate_period - clock_timestamp());
        END IF;
    END IF;
END $$;

CREATE FUNCTION due._spend_allowance(h due.handlers, actions integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at    timestamptz := clock_timestamp();
    spent integer;
BEGIN
    IF h.rate_limit IS NULL OR actions = 0 THEN
        RETURN;
    END IF;
    INSERT INTO due._periods AS p VALUES (h.name, at, actions)
    ON CONFLICT (handler) DO UPDATE SET
        started_at = CASE WHEN p.started_at + h.rate_period > at THEN p.started_at ELSE at END,
        used       = CASE WHEN p.started_at + h.rate_period > at THEN p.used ELSE 0 END + actions
    RETURNING used INTO spent;

    IF h.pause_at_limit AND spent >= h.rate_limit THEN
        UPDATE due.handlers SET paused = true, braked_at = at WHERE name = h.name;
    END IF;
END $$;

-- Takes one of a handler's places until the transaction ends, if one is free. Null is no limit.
CREATE FUNCTION due._take_place(purpose text, handler text, places integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    FOR place IN 1 .. coalesce(places, 0) LOOP
        IF pg_try_advisory_xact_lock(due._lock_id(purpose || ' ' || place, handler)) THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN places IS NULL;
END $$;

-- Deliveries outlive transactions, so each daemon holds a share of the handler's concurrency and
-- keeps within it by itself. Shares change only with demand, and no claim has to count tasks.
-- Returns the share; "busy" deliveries are under way and stay counted even if it is smaller.
CREATE FUNCTION due._hold_slots(name text, me bigint, wanted integer, busy integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    most    integer := (SELECT concurrency FROM due.handlers h WHERE h.name = _hold_slots.name COLLATE "C");
    mine    integer;
    granted integer;
BEGIN
    FOR locked IN 0 .. 1 LOOP
        SELECT coalesce(sum(slots) FILTER (WHERE daemon = me), 0),
               greatest(0, least(wanted, most - coalesce(sum(slots) FILTER (WHERE daemon <> me), 0)))
        INTO mine, granted
        FROM due._runners WHERE handler = name COLLATE "C";
        IF greatest(granted, busy) = mine THEN
            RETURN granted;
        ELSIF greatest(granted, busy) < mine THEN
            EXIT;
        ELSIF locked = 0 AND NOT pg_try_advisory_xact_lock(due._lock_id('slots', name)) THEN
            RETURN least(granted, mine);
        END IF;
    END LOOP;

    INSERT INTO due._runners (handler, daemon, slots) VALUES (name, me, greatest(granted, busy))
    ON CONFLICT (handler, daemon) DO UPDATE SET slots = excluded.slots;
    RETURN granted;
END $$;

-- functions/messages.sql

-- What the checks on definitions share, and the wording of their errors.

-- The candidate that shares most letter pairs with a mistyped name, as the end of a message.
CREATE FUNCTION due._did_you_mean(typed text, candidates text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce((
        SELECT format('; did you mean "%s"?', candidate)
        FROM unnest(candidates) AS candidate,
             lower(' ' || left(typed, 100) || ' ') AS padded,
             LATERAL (SELECT count(*) AS pairs FROM generate_series(1, length(padded) - 1) AS i
                      WHERE strpos(lower(' ' || candidate || ' '), substr(padded, i, 2)) > 0) AS shared
        ORDER BY pairs::real / (length(candidate) + length(padded)) DESC, candidate
        LIMIT 1), '')
$$;

CREATE FUNCTION due._refuse(subject text, name text, flaw text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF flaw IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s "%s": %s', subject, left(name, 200), flaw);
    END IF;
END $$;

-- The handler of this name, or an error.
CREATE FUNCTION due._handler(handler text) RETURNS due.handlers
LANGUAGE plpgsql STABLE AS $$
DECLARE
    h due.handlers;
BEGIN
    SELECT * INTO h FROM due.handlers WHERE name = handler COLLATE "C";
    IF NOT FOUND THEN
        RAISE foreign_key_violation USING
            MESSAGE = format('there is no handler "%s"%s', left(handler, 200),
                             due._did_you_mean(handler, ARRAY(SELECT name FROM due.handlers))),
            HINT = 'Define it first with INSERT INTO due.handlers.';
    END IF;
    RETURN h;
END $$;

CREATE FUNCTION due._one_line(message text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT regexp_replace(left(message, 1000), E'\\s*[\\n\\r]\\s*', ' ', 'g')
$$;

-- Text pasted from a page may hold any of Unicode's spaces, which the daemon reads as spaces too.
CREATE FUNCTION due._plain_spaces(typed text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT regexp_replace(typed, E'[\\s\\u0085\\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000]', ' ', 'g')
$$;

-- functions/ordered.sql

-- Ordered handlers. A task that is picked before its turn leaves the queue, so that no later
-- batch looks at it, and comes back when the task before it finishes.

-- The task whose turn it is, for each of the keys.
CREATE FUNCTION due._firsts_of_keys(name text, keys text[]) RETURNS bigint[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        SELECT id FROM (SELECT DISTINCT unnest(keys) COLLATE "C" AS key) AS once, LATERAL (
            SELECT id FROM due.tasks WHERE key = once.key AND handler = name COLLATE "C"
            ORDER BY CASE WHEN _daemon IS NULL THEN coalesce(_set_for, run_at) ELSE '-infinity' END, id LIMIT 1) AS first);
END $$;

-- Returns the runs whose turn it is.
CREATE FUNCTION due._hold_followers(h due.handlers, runs due._run[]) RETURNS due._run[]
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    firsts    bigint[] := due._firsts_of_keys(h.name, ARRAY(SELECT (unnest(runs)).key));
    followers tid[];
BEGIN
    SELECT coalesce(array_agg(run) FILTER (WHERE has_turn), '{}'), array_agg((run).tid) FILTER (WHERE NOT has_turn)
    INTO runs, followers
    FROM (SELECT run, (run).key IS NULL OR (run).id IN (SELECT unnest(firsts)) AS has_turn
          FROM (SELECT unnest(runs) AS run) AS listed) AS judged;
    UPDATE due.tasks SET _held = true WHERE ctid = ANY (followers);
    RETURN runs;
END $$;

-- The first place from here on that is not taken by a key with a long line of tasks. It only reads,
-- and so passes tasks far faster than they can be held.
CREATE FUNCTION due._end_of_line(name text, queue integer, from_at timestamptz, from_id bigint, OUT end_at timestamptz, OUT end_id bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    WITH queued AS NOT MATERIALIZED (
        SELECT run_at, id, key FROM due.tasks
        WHERE handler = name COLLATE "C" AND priority = queue AND _daemon IS NULL AND _held IS NULL
          AND (run_at, id) >= (from_at, from_id) AND run_at <= now())
    SELECT run_at, id INTO end_at, end_id FROM queued
    WHERE (key = ANY (ARRAY(SELECT key FROM (SELECT key FROM queued ORDER BY run_at, id LIMIT 200) AS next
                            GROUP BY key HAVING count(*) >= 10))) IS NOT TRUE
    ORDER BY run_at, id LIMIT 1;
    IF NOT FOUND THEN
        end_at := now();
        end_id := 0;
    END IF;
END $$;

CREATE FUNCTION due._release_keys(name text, keys text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    firsts bigint[] := due._firsts_of_keys(name, keys);
BEGIN
    UPDATE due.tasks SET _held = NULL WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM due.tasks WHERE id = ANY (firsts) AND _held IS NOT NULL FOR UPDATE SKIP LOCKED));
END $$;

CREATE FUNCTION due._count_held(name text, cap bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN (SELECT count(*) FROM (SELECT FROM due.tasks WHERE _held AND handler = name COLLATE "C" LIMIT cap) AS capped);
END $$;

-- Releases what finishing alone does not: the task before was moved, or was
-- withdrawn at the moment this one was held, or the handler is no longer ordered.
CREATE FUNCTION due._release_stranded() RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    held record;
BEGIN
    FOR held IN
        WITH RECURSIVE held_key AS (
            (SELECT handler, key FROM due.tasks WHERE _held ORDER BY 1, 2 LIMIT 1)
            UNION ALL
            SELECT following.* FROM held_key k, LATERAL (
                SELECT handler, key FROM due.tasks t WHERE _held AND (t.handler, t.key) > (k.handler, k.key)
                ORDER BY 1, 2 LIMIT 1) AS following)
        SELECT handler, array_agg(key) AS keys FROM held_key GROUP BY handler
    LOOP
        IF (SELECT ordered FROM due.handlers WHERE name = held.handler) THEN
            PERFORM due._release_keys(held.handler, held.keys);
        ELSE
            UPDATE due.tasks SET _held = NULL WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM due.tasks WHERE _held AND handler = held.handler LIMIT 20000 FOR UPDATE SKIP LOCKED));
        END IF;
    END LOOP;
END $$;

-- functions/paths.sql

-- Whoever may create objects in a schema on the search_path can plant a function or an operator that
-- matches better than the built-in one. So pgdue's code runs under "pg_catalog, pg_temp", which every
-- way in sets: each public function, each trigger, and each transaction of the daemon's.
--
-- Only these three functions leave that path, for one statement that holds the application's SQL or fires
-- its triggers. In pgdue's part of such a statement a built-in either has exactly its arguments' types,
-- and so cannot be outdone, or is written with its schema: pg_catalog.unnest.
-- A handler's path leaves pg_catalog out. It is then searched first, and yet is not where a call's CREATE TABLE goes.

-- The path for one part of a handler: the one that it was given under, and then the target's, for its triggers.
CREATE FUNCTION due._path(h due.handlers, part text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT nullif(concat_ws(', ', h._paths ->> part, h._paths ->> '_target'), '')
$$;

-- The first value that the statement gives, of the type of "result". The input is its $1.
CREATE FUNCTION due._query(path text, statement text, input anyelement, INOUT result anycompatible)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    path := set_config('search_path', coalesce(path, 'pg_catalog') || ', pg_temp', true);
    EXECUTE statement INTO result USING input;
END $$;

-- For a statement that gives no value. Returns how many rows it changed.
CREATE FUNCTION due._execute(path text, statement text, input anyelement, OUT changed bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    path := set_config('search_path', coalesce(path, 'pg_catalog') || ', pg_temp', true);
    EXECUTE statement USING input;
    GET DIAGNOSTICS changed = ROW_COUNT;
END $$;

-- Runs a query row by row. If it raises, all is undone, and "passed" is how many rows came before.
CREATE FUNCTION due._try_rows(path text, statement text, input anyelement, OUT passed integer, OUT state text, OUT message text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    results refcursor;
BEGIN
    passed := 0;
    path := set_config('search_path', coalesce(path, 'pg_catalog') || ', pg_temp', true);
    OPEN results NO SCROLL FOR EXECUTE statement USING input;
    LOOP
        MOVE results;
        EXIT WHEN NOT FOUND;
        passed := passed + 1;
    END LOOP;
    CLOSE results;
EXCEPTION WHEN OTHERS OR assert_failure THEN
    state := SQLSTATE;
    message := SQLERRM;
END $$;

-- SQL for "value =", with the operator that an index on the type would use, whatever the path.
-- The type is one from due._bare_type, which has a dot unless it is built in.
CREATE FUNCTION due._equals(value text, type text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    home regnamespace;
BEGIN
    IF strpos(type, '.') > 0 THEN
        SELECT opcnamespace INTO home FROM pg_opclass WHERE opcintype = type::regtype AND opcdefault LIMIT 1;
    END IF;
    RETURN format('%s::%s OPERATOR(%s.=)', value, type, coalesce(home::text, 'pg_catalog'));
END $$;

-- functions/preview.sql

CREATE FUNCTION due._peek(h due.handlers, queue integer, most integer) RETURNS due._run[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT due._new_run(ctid, id, run_at, attempt, key,
                            due._expiry(expires_at, coalesce(_set_for, run_at), h.max_lateness, now()))
        FROM due.tasks
        WHERE handler = h.name AND priority = queue AND _daemon IS NULL AND _held IS NULL AND run_at <= now()
        ORDER BY run_at, id LIMIT most);
END $$;

CREATE FUNCTION due.preview(handler text, max_rows integer DEFAULT NULL)
RETURNS TABLE (id bigint, key text, run_at timestamptz, outcome text, detail text, data jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    h    due.handlers := due._handler(handler);
    runs due._run[];
BEGIN
    PERFORM due._refuse('handler', handler, due._problem(h));
    FOR queue IN REVERSE 9 .. -9 LOOP
        runs := due._peek(h, queue, max_rows);
        CONTINUE WHEN runs = '{}';
        max_rows := max_rows - cardinality(runs);
        IF h._target IS NOT NULL THEN
            runs := due._check(h, runs, NULL);
        END IF;
        RETURN QUERY
        SELECT r.id, r.key, r.run_at, r.answer,
               CASE WHEN r.answer IN ('dead', 'expired') THEN concat(r.detail, '; falls back to ' || h.fallback) ELSE r.detail END,
               r.data
        FROM unnest(due._gather_data(h, runs, NULL)) AS r;
    END LOOP;
END $$;

COMMENT ON FUNCTION due.preview IS 'What each due task of a handler would do now. Changes nothing, and calls no action.';

-- functions/queue.sql

-- Finding due tasks.
--
-- Here and wherever a cached plan reads due.tasks, planner settings leave one way to run the
-- query. Statistics are no guide: the table may be empty one second and hold a million the next.

-- The first task of every queue. Under an old snapshot this walks all the finished tasks that
-- vacuum must keep, so the daemon spends only a share of its time on it.
CREATE FUNCTION due._heads() RETURNS TABLE (handler text, priority smallint, run_at timestamptz, id bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE head AS (
        (SELECT t.handler, t.priority, t.run_at, t.id FROM due.tasks t
         WHERE _daemon IS NULL AND _held IS NULL
         ORDER BY 1, 2, 3, 4 LIMIT 1)
        UNION ALL
        -- The bound is exact, since a scan starts by walking all entries that equal a shorter one.
        SELECT following.* FROM head, LATERAL (
            SELECT t.handler, t.priority, t.run_at, t.id FROM due.tasks t
            WHERE _daemon IS NULL AND _held IS NULL AND (t.handler, t.priority) >= (head.handler, head.priority + 1)
            ORDER BY 1, 2, 3, 4 LIMIT 1) AS following)
    SELECT * FROM head;
END $$;

-- The earliest of the newest tasks in each queue, at a cost that depends on nothing else.
-- A last row gives the time and the newest id.
CREATE FUNCTION due._arrivals(from_id bigint, most integer, horizon interval)
RETURNS TABLE (handler text, priority smallint, run_at timestamptz, id bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    last_id bigint := (SELECT last_value FROM due.tasks_id_seq);
BEGIN
    RETURN QUERY
    SELECT t.handler, t.priority, min(t.run_at), min(t.id) FROM due.tasks t
    WHERE t.id BETWEEN greatest(from_id, last_id - most) AND last_id
      AND num_nonnulls(_daemon, _held) = 0 AND t.run_at < now() + horizon
    GROUP BY 1, 2
    UNION ALL
    SELECT NULL, NULL, clock_timestamp(), last_id;
END $$;

-- Why a task may no longer start, or null.
CREATE FUNCTION due._expiry(expires_at timestamptz, set_for timestamptz, max_lateness interval, as_of timestamptz)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN expires_at < as_of THEN 'past expires_at, ' || expires_at::text
                WHEN set_for < as_of - max_lateness THEN 'later than max_lateness, ' || max_lateness::text END
$$;

CREATE FUNCTION due._new_run(tid tid, id bigint, run_at timestamptz, attempt integer, key text, expiry text)
RETURNS due._run LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(tid, id, run_at, attempt, key, CASE WHEN expiry IS NULL THEN 'done' ELSE 'expired' END,
               expiry, NULL, NULL)::due._run
$$;

-- Locks the next due tasks of one queue, starting where the last batch ended, and says where it goes on.
CREATE FUNCTION due._pick(h due.handlers, queue integer, from_at timestamptz, from_id bigint, most integer, as_of timestamptz,
                          OUT runs due._run[], OUT progress due._progress)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    runs := ARRAY(
        SELECT due._new_run(ctid, id, run_at, attempt, key, due._expiry(expires_at, set_for, h.max_lateness, as_of))
        FROM (SELECT ctid, id, run_at, attempt, key, expires_at, coalesce(_set_for, run_at) AS set_for FROM due.tasks
              WHERE handler = h.name AND priority = queue AND _daemon IS NULL AND _held IS NULL
                AND (run_at, id) >= (from_at, from_id) AND run_at <= as_of
              ORDER BY run_at, id LIMIT most
              FOR UPDATE SKIP LOCKED) AS locked);

    progress.picked := cardinality(runs);
    IF progress.picked = most THEN
        progress.next_at := runs[most].run_at;
        progress.next_id := runs[most].id + 1;
    ELSE
        -- Due tasks that were passed over are locked by someone else. The next sweep finds any that stay.
        SELECT run_at, id INTO progress.next_at, progress.next_id FROM due.tasks
        WHERE handler = h.name AND priority = queue AND _daemon IS NULL AND _held IS NULL AND run_at > as_of
        ORDER BY run_at, id LIMIT 1;
    END IF;
    IF h.ordered THEN
        runs := due._hold_followers(h, runs);
        progress.held := progress.picked - cardinality(runs);
    END IF;
END $$;

-- A handler's tasks that are due, though a lock has put them off for a moment.
CREATE FUNCTION due._blocked(name text, OUT count bigint, OUT since timestamptz)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    SELECT count(*), min(_set_for) INTO count, since FROM (
        SELECT _blocked, _set_for FROM due.tasks
        WHERE handler = name COLLATE "C" AND priority = ANY (due._priorities()) AND _daemon IS NULL AND _held IS NULL
          AND run_at > now() AND run_at <= now() + '2 seconds'
        LIMIT 50000) AS soon
    WHERE _blocked;
END $$;

CREATE FUNCTION due._priorities() RETURNS smallint[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT '{-9,-8,-7,-6,-5,-4,-3,-2,-1,0,1,2,3,4,5,6,7,8,9}'::smallint[]
$$;

-- How many of a handler's tasks are queued for this time or before, counting no further than cap.
CREATE FUNCTION due._count_queued(name text, until timestamptz, cap bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN (SELECT count(*) FROM (
        SELECT FROM due.tasks
        WHERE handler = name COLLATE "C" AND priority = ANY (due._priorities())
          AND run_at <= until AND _daemon IS NULL AND _held IS NULL
        LIMIT cap) AS capped);
END $$;

-- functions/replay.sql

CREATE FUNCTION due.replay(handler text DEFAULT NULL, id bigint DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    chosen   tid[];
    replayed bigint;
BEGIN
    IF replay.id IS NOT NULL THEN
        -- Locked by age, not picked by it: a rival's replay may have taken the newest row, and
        -- then an older one must not stand in.
        chosen := ARRAY(SELECT ctid FROM due.history f
                        WHERE f.id = replay.id AND f.handler = coalesce(replay.handler, f.handler)
                          AND finished_at = (SELECT max(finished_at) FROM due.history WHERE id = replay.id)
                        FOR UPDATE);
    ELSIF replay.handler IS NOT NULL THEN
        chosen := ARRAY(SELECT ctid FROM due.history f
                        WHERE outcome = 'dead' AND f.handler = replay.handler COLLATE "C" ORDER BY finished_at, f.id FOR UPDATE);
    ELSE
        RAISE null_value_not_allowed USING MESSAGE = 'due.replay needs a handler or a task id, as in due.replay(id => 42)';
    END IF;
    PERFORM due._handler(name) FROM (
        SELECT replay.handler UNION SELECT f.handler FROM due.history f WHERE ctid = chosen[1]) AS named (name)
    WHERE name IS NOT NULL;

    -- id, created_at and _renewed_at make up the delivery id, which a replay keeps.
    WITH queued AS (
        INSERT INTO due.tasks (id, created_at, priority, handler, key, payload, idempotency_key, traceparent, cause,
                               _errors, _renewed_at, _origin, _timer, _since)
        OVERRIDING SYSTEM VALUE
        SELECT id, created_at, priority, handler, key, payload, idempotency_key, traceparent, cause,
               CASE WHEN outcome = 'dead' THEN errors END, _renewed_at, coalesce(_origin, 'replay'), _timer, _since
        FROM due.history WHERE ctid = ANY (chosen)
        ON CONFLICT (id) DO NOTHING
        RETURNING id
    ), removed AS (
        DELETE FROM due.history WHERE outcome IS NOT DISTINCT FROM 'dead' AND ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM due.history WHERE id = queued.id ORDER BY finished_at DESC LIMIT 1) FROM queued)))
    SELECT count(*) INTO replayed FROM queued;
    RETURN replayed;
END $$;

COMMENT ON FUNCTION due.replay IS 'Queues a handler''s dead tasks again, or one task by id, and returns how many.';

-- functions/roles.sql

CREATE FUNCTION due.allow(role text, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grantee regrole := coalesce(to_regrole(quote_ident(role)), to_regrole(quote_ident(lower(btrim(role)))));
    writable constant text := 'key, run_at, payload, priority, expires_at, traceparent';
BEGIN
    level := lower(btrim(level));
    PERFORM due._refuse('role', role, CASE
        WHEN grantee IS NULL THEN 'there is no such role'
            || due._did_you_mean(role, ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname !~ '^pg_'))
        WHEN (level IN ('read', 'enqueue', 'admin')) IS NOT TRUE THEN format('level is %L; give read, enqueue or admin', level)
        WHEN NOT has_schema_privilege('due', 'USAGE WITH GRANT OPTION') THEN 'only the owner of the schema due can give rights in it' END);

    EXECUTE format('GRANT USAGE ON SCHEMA due TO %s', grantee);
    EXECUTE format('GRANT SELECT ON ALL TABLES IN SCHEMA due TO %s', grantee);
    EXECUTE format('GRANT EXECUTE ON FUNCTION due.explain, due._status, due._heads, due._priorities, due._blocked, '
                   'due._count_queued, due._count_held TO %s', grantee);

    IF level = 'enqueue' THEN
        -- Column by column, so that what is read only stays so.
        EXECUTE format('GRANT INSERT (handler, idempotency_key, %1$s), UPDATE (%1$s), DELETE, TRUNCATE ON due.tasks TO %2$s',
                       writable, grantee);
        EXECUTE format('GRANT EXECUTE ON FUNCTION due.enqueue, due._first_with_idempotency, due.schedule, due._upsert, '
                       'due.publish, due._publish TO %s', grantee);
    ELSIF level = 'admin' THEN
        EXECUTE format('GRANT INSERT, UPDATE, DELETE, TRUNCATE ON ALL TABLES IN SCHEMA due TO %s', grantee);
        EXECUTE format('GRANT USAGE, SELECT ON ALL SEQUENCES IN SCHEMA due TO %s', grantee);
        EXECUTE format('GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA due TO %s', grantee);
    END IF;
END $$;

COMMENT ON FUNCTION due.allow IS 'Grants a role read, enqueue or admin rights in the schema due.';

-- functions/run_due.sql

-- The daemon's work inside the database, for an application's own tests.

-- The tasks that are due by as_of, in the order in which a daemon would have come to them, cut
-- into stretches of one handler. A task that a call has just set for later is left out: now()
-- stands still, so one that reschedules itself would never end.
CREATE FUNCTION due._due_stretches(as_of timestamptz, first_new_id bigint, retried bigint[])
RETURNS TABLE (handler text, ids bigint[]) LANGUAGE sql AS $$
    SELECT handler, array_agg(id ORDER BY place)
    FROM (SELECT *, place - row_number() OVER (PARTITION BY handler ORDER BY place) AS stretch
          FROM (SELECT t.handler, t.id, row_number() OVER (ORDER BY greatest(t.run_at, now()), t.priority DESC, t.run_at, t.id) AS place
                FROM due._heads() AS head
                JOIN due.handlers h ON h.name = head.handler AND NOT h.paused AND (h.kind = 'cancel' OR h._call IS NOT NULL),
                LATERAL (SELECT * FROM due.tasks
                         WHERE handler = h.name AND priority = head.priority AND _daemon IS NULL AND _held IS NULL
                           AND run_at <= as_of OFFSET 0) AS t
                WHERE (t.id < first_new_id OR t._origin IS NOT NULL OR t.run_at <= clock_timestamp())
                  AND NOT EXISTS (SELECT FROM unnest(retried) AS r (id) WHERE r.id = t.id)) AS placed) AS stretched
    GROUP BY handler, stretch, place / 200 ORDER BY min(place)
$$;

-- Each task expires or not as it would have at its own time.
CREATE FUNCTION due._pick_listed(h due.handlers, ids bigint[], as_of timestamptz) RETURNS due._run[]
LANGUAGE sql SET enable_seqscan = off AS $$
    SELECT ARRAY(
        SELECT run FROM unnest(ids) AS listed (id), LATERAL (
            SELECT due._new_run(ctid, id, run_at, attempt, key, due._expiry(
                       expires_at, coalesce(_set_for, run_at), h.max_lateness, greatest(run_at, now()))) AS run
            FROM due.tasks WHERE id = listed.id AND run_at <= as_of AND num_nonnulls(_daemon, _held) = 0
            FOR UPDATE SKIP LOCKED) AS locked)
$$;

-- Limits on speed do not apply, since no time passes. Pausing and ordering do.
CREATE FUNCTION due.run_due(as_of timestamptz DEFAULT now()) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    first_new_id bigint := (SELECT last_value + is_called::integer FROM due.tasks_id_seq);
    newest_id    bigint := first_new_id;
    last_id      bigint;
    generations  integer := 0;
    retried      bigint[] := '{}';
    ran          bigint := 0;
    ran_before   bigint;
    until        timestamptz;
    stretch      record;
    h            due.handlers;
    runs         due._run[];
BEGIN
    LOOP
        ran_before := ran;
        -- Follow-ups are stamped with the clock, which has moved on since now().
        until := CASE WHEN as_of < now() THEN as_of ELSE greatest(as_of, clock_timestamp()) END;
        FOR stretch IN SELECT * FROM due._due_stretches(until, first_new_id, retried) LOOP
            h := due._handler(stretch.handler);
            PERFORM due._refuse('handler', h.name, due._problem(h));
            -- A run may leave some of its tasks for the next.
            WHILE stretch.ids <> '{}' LOOP
                runs := due._pick_listed(h, stretch.ids, until);
                IF h.ordered THEN
                    runs := due._hold_followers(h, runs);
                END IF;
                EXIT WHEN runs = '{}';
                last_id := (SELECT last_value FROM due.tasks_id_seq);
                runs := (due._run_inside(h, runs, true, '1 day', NULL)).settled;
                ran := ran + cardinality(runs);
                -- A follow-up's delay counts from when its cause would have run.
                UPDATE due.tasks t SET run_at = t.run_at + (r.run_at - now()) FROM unnest(runs) AS r
                WHERE t.id > last_id AND t.cause ->> 'task_id' = r.id::text AND t.run_at > clock_timestamp() AND r.run_at > now();
                retried := retried || ARRAY(SELECT id FROM unnest(runs) WHERE answer IN ('failed', 'later', 'again'));
                stretch.ids := ARRAY(SELECT id FROM unnest(stretch.ids) AS id WHERE id NOT IN (SELECT r.id FROM unnest(runs) AS r));
            END LOOP;
        END LOOP;
        EXIT WHEN ran = ran_before;

        IF newest_id < (SELECT last_value FROM due.tasks_id_seq) THEN
            newest_id := (SELECT last_value FROM due.tasks_id_seq);
            generations := generations + 1;
        END IF;
        IF generations > 1000 THEN
            RAISE program_limit_exceeded USING MESSAGE =
                format('tasks have made more due tasks 1000 times over; handler "%s" may be part of a loop', h.name);
        END IF;
    END LOOP;
    RETURN ran;
END $$;

COMMENT ON FUNCTION due.run_due IS 'For tests: tries each cancel and call that is due by as_of, in the caller''s transaction, and returns how many.';

-- functions/runs.sql

-- Small operations on the tasks of a batch.
-- unnest stands in a select list throughout: in FROM it would first copy the array to a tuple store.

CREATE FUNCTION due._answered(run due._run, answer text) RETURNS due._run
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(run.tid, run.id, run.run_at, run.attempt, run.key, answer, run.detail, run.data, run.delay)::due._run
$$;

CREATE FUNCTION due._with_answer(runs due._run[], answer text, wanted boolean DEFAULT true) RETURNS due._run[]
LANGUAGE plpgsql IMMUTABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(SELECT run FROM (SELECT unnest(runs) AS run) AS listed WHERE ((run).answer = answer COLLATE "C") = wanted);
END $$;

-- The traceparent of each task, by id. Read it before settling, which takes the rows away.
CREATE FUNCTION due._traceparents(runs due._run[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(id, traceparent) FROM due.tasks WHERE ctid = ANY (ARRAY(SELECT (unnest(runs)).tid)));
END $$;

-- What the daemon logs and counts: how many got each answer, one example of each, and the
-- lateness of a sample. It stays small, so sending it never keeps a transaction waiting.
-- Given traceparents it lists every task too, so a daemon that traces asks for small batches.
CREATE FUNCTION due._tally(h due.handlers, runs due._run[], started timestamptz, traceparents jsonb DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN jsonb_build_object(
        'answers', ARRAY(
            SELECT jsonb_build_object(
                'answer', CASE WHEN answer IN ('dead', 'expired') AND h.fallback IS NOT NULL THEN 'fallback' ELSE answer END,
                'count', n, 'task_id', runs[example].id, 'detail', runs[example].detail)
            FROM (SELECT (run).answer, count(*) AS n, min(i) AS example
                  FROM (SELECT unnest(runs) AS run, generate_series(1, cardinality(runs)) AS i) AS listed
                  GROUP BY 1) AS counted),
        'lateness', ARRAY(
            SELECT extract(epoch FROM started - runs[i].run_at)
            FROM generate_series(1, cardinality(runs), cardinality(runs) / 16 + 1) AS i
            WHERE started IS NOT NULL),
        'tasks', ARRAY(
            SELECT jsonb_build_object('id', (run).id, 'key', left((run).key, 64), 'attempt', (run).attempt + 1,
                                      'answer', (run).answer, 'detail', left((run).detail, 120),
                                      'traceparent', traceparents -> (run).id::text)
            FROM (SELECT unnest(runs) AS run WHERE traceparents IS NOT NULL) AS listed
            WHERE (run).answer <> 'again'));
END $$;

-- functions/schedules.sql

-- Schedules. A daemon reads the ones that are due, works out their ticks, and writes those back.

CREATE FUNCTION due._define_schedule() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    h due.handlers := due._handler(new.handler);
BEGIN
    new.cron := btrim(due._plain_spaces(new.cron));
    new.missed := lower(btrim(new.missed));
    -- The daemon has the one parser, and puts what else is wrong with a spec in problem.
    PERFORM due._refuse('schedule', new.name, CASE
        WHEN (octet_length(new.name) BETWEEN 1 AND 128) IS NOT TRUE THEN 'give a name of 1 to 128 bytes'
        WHEN octet_length(new.cron) > 1000 THEN format('cron is %s bytes; the most is 1000', octet_length(new.cron))
        WHEN (new.cron ~ E'^@|^(\\S+\\s+){4}\\S') IS NOT TRUE THEN
            format('cron is %L; give 5 fields as in ''30 2 * * *'', 6 with seconds first, ''@daily'' or ''@every 90s''', new.cron)
        WHEN (new.missed IN ('once', 'all', 'skip')) IS NOT TRUE THEN format('missed is %L; give once, all or skip', new.missed)
        WHEN new.key IS NULL AND h.target IS NOT NULL THEN 'key is null; give the key of a row of ' || h.target
        ELSE due._task_flaw(new.key, NULL, NULL, new.payload) END);
    new.timezone := due._zone(new.timezone);

    IF (new.cron, new.timezone, new.paused) IS DISTINCT FROM (old.cron, old.timezone, old.paused) OR old.problem IS NOT NULL THEN
        new._changed_at := clock_timestamp();
        new.next_run_at := NULL;
        new.problem := NULL;
    END IF;
    RETURN new;
END $$;

CREATE TRIGGER define BEFORE INSERT OR UPDATE OF name, cron, timezone, handler, key, payload, paused, missed, overlap
    ON due.schedules FOR EACH ROW EXECUTE FUNCTION due._define_schedule();

-- When a schedule next needs a daemon, after the given time. Null too while the table is locked.
CREATE FUNCTION due._next_wake(after timestamptz) RETURNS timestamptz
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = '10ms' AS $$
BEGIN
    RETURN (SELECT _wake_at FROM due.schedules WHERE _wake_at > after ORDER BY _wake_at LIMIT 1);
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END $$;

-- The lock lasts only for this read. It keeps rows that the application holds from filling the portion.
CREATE FUNCTION due._due_schedules(until timestamptz, missed_before timestamptz, portion integer)
RETURNS TABLE (name text, cron text, timezone text, missed text, overlap boolean, paused boolean,
               wake_at timestamptz, changed boolean, unfinished boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
BEGIN
    RETURN QUERY
    SELECT s.name, s.cron, s.timezone, s.missed, s.overlap, s.paused, s._wake_at, s._changed_at IS NOT NULL,
           last.created_at IS NOT NULL
    FROM due.schedules s
    LEFT JOIN LATERAL (SELECT created_at FROM due.tasks WHERE id = s._last_task AND NOT s.overlap LIMIT 1) AS last ON true
    CROSS JOIN LATERAL (SELECT _wake_at FROM due.schedules same WHERE same.name = s.name
                        LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED) AS newest
    -- A row that another daemon has just moved on has a last task that this statement cannot see.
    WHERE s._wake_at <= until AND newest._wake_at = s._wake_at
      -- To make up for every tick and yet not overlap, a tick that is behind waits for the last task.
      AND (s.missed = 'all' AND last.created_at IS NOT NULL AND s.next_run_at < greatest(last.created_at, missed_before)) IS NOT TRUE
    ORDER BY s._wake_at LIMIT portion;
END $$;

-- Makes a task for each tick, and moves each schedule on. A plan counts only if its schedule is
-- still where the daemon read it, so of any number of daemons one succeeds.
CREATE FUNCTION due._fire_schedules(plans jsonb) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
BEGIN
    WITH held AS MATERIALIZED (
        SELECT s.ctid AS tid, plan.*, ARRAY(SELECT nextval('due.tasks_id_seq') FROM unnest(ticks)) AS ids
        FROM jsonb_to_recordset(plans) AS plan (name text, wake_at timestamptz, ticks timestamptz[], next timestamptz, problem text),
             LATERAL (SELECT ctid, _wake_at FROM due.schedules WHERE name = plan.name COLLATE "C"
                      LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED) AS s
        WHERE s._wake_at = plan.wake_at
    ), moved AS (
        -- A join by name can walk the whole table when its statistics are stale. By ctid, a row
        -- changed since this statement began is left for the next pass.
        UPDATE due.schedules s
        SET next_run_at = held.next, problem = held.problem, _changed_at = NULL, _last_task = coalesce(ids[cardinality(ids)], _last_task)
        FROM held WHERE s.ctid = held.tid
        RETURNING s.handler, s.key, s.payload, ids, ticks)
    INSERT INTO due.tasks (id, handler, key, run_at, payload, _origin) OVERRIDING SYSTEM VALUE
    SELECT tick.id, handler, key, tick.at, payload, 'schedule' FROM moved, unnest(ids, ticks) AS tick (id, at);
END $$;

-- functions/settle.sql

-- Turning answers into changes of state. Every task that leaves a batch or a claim passes here.
--
--   done, skipped   finished
--   dead, expired   finished, or handed to the fallback
--   failed          retried after the backoff; dead once out of attempts
--   lost            its daemon died: charged, and retried after the given delay
--   later           retried after the given delay or the backoff, uncharged
--   again           not tried, because of a lock or a shutdown: retried soon, uncharged

CREATE FUNCTION due._backoff(h due.handlers, attempt integer) RETURNS interval
LANGUAGE sql AS $$
    -- In logarithms, the power cannot overflow before max_backoff cuts it.
    SELECT least(h.backoff * exp(least((attempt - 1) * ln(h.backoff_factor),
                                       ln(extract(epoch FROM h.max_backoff) + 1e-6) - ln(extract(epoch FROM h.backoff) + 1e-6),
                                       40)),
                 h.max_backoff) * (0.9 + 0.2 * random())
$$;

CREATE FUNCTION due._with_error(errors jsonb, attempt integer, message text, at timestamptz) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN jsonb_array_length(errors) >= 100 THEN errors - 0 ELSE coalesce(errors, '[]') END
           || jsonb_build_object('attempt', attempt, 'at', at, 'message', message)
$$;

-- Puts unfinished tasks back in a queue.
CREATE FUNCTION due._requeue(h due.handlers, runs due._run[], at timestamptz) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    UPDATE due.tasks t SET
        _daemon    = NULL,
        _claim     = NULL,
        _blocked   = nullif(r.answer = 'again', false),
        _crashes   = CASE WHEN r.answer = 'lost' THEN least(coalesce(_crashes, 0) + 1, 100) ELSE _crashes END,
        attempt    = CASE WHEN handed_over THEN 0 ELSE t.attempt + charged::integer END,
        last_error = CASE WHEN charged OR handed_over THEN r.detail ELSE last_error END,
        _errors    = CASE WHEN charged OR handed_over THEN due._with_error(_errors, t.attempt + 1, r.detail, at)
                          ELSE _errors END,
        handler    = CASE WHEN handed_over THEN h.fallback ELSE handler END,
        expires_at = CASE WHEN NOT handed_over THEN expires_at END,
        _upserted  = CASE WHEN NOT handed_over THEN _upserted END,
        -- Setting this is what tells a retry from a move by the application.
        _set_for   = CASE WHEN handed_over THEN at ELSE coalesce(_set_for, t.run_at) END,
        run_at     = CASE WHEN handed_over THEN at
                          WHEN r.answer = 'again' AND r.delay = '0' THEN t.run_at
                          -- A wait that would outlast the task ends when the task does.
                          ELSE least(expires_at, coalesce(_set_for, t.run_at) + h.max_lateness, at + CASE r.answer
                              WHEN 'failed' THEN greatest(r.delay, due._backoff(h, t.attempt + 1))
                              WHEN 'later' THEN coalesce(nullif(r.delay, '0'), due._backoff(h, 1))
                              -- The longer a lock has been in the way, the less often it is tried.
                              ELSE coalesce(r.delay, least('1 second', '20 ms' + (at - coalesce(_set_for, t.run_at)) / 4))
                          END) END
    FROM (SELECT (run).*, (run).answer IN ('failed', 'lost') AS charged, (run).answer IN ('dead', 'expired') AS handed_over
          FROM (SELECT unnest(runs) AS run) AS listed) AS r
    WHERE t.ctid = r.tid;
END $$;

-- Moves tasks to history. Returns the ids that due._follow_up has work for.
CREATE FUNCTION due._finish(h due.handlers, runs due._run[], attempted boolean, at timestamptz) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    followed boolean := due._is_followed(h);
    ids      bigint[];
BEGIN
    -- A copy and a delete cost less than DELETE ... RETURNING, which would store every row on the way.
    WITH recorded AS (
        INSERT INTO due.history (id, run_at, created_at, finished_at, attempt, priority, handler, key, outcome, detail,
                                 result, errors, payload, expires_at, idempotency_key, traceparent, last_error, cause,
                                 _renewed_at, _origin, _timer, _since)
        SELECT id, coalesce(_set_for, run_at), created_at, at,
               attempt + (answer IN ('done', 'dead') OR attempted AND answer = 'skipped')::integer,
               priority, handler, key, answer, detail, result,
               CASE WHEN answer = 'dead' THEN due._with_error(_errors, attempt + 1, detail, at) ELSE coalesce(_errors, '[]') END,
               payload, expires_at, idempotency_key, traceparent, CASE WHEN answer = 'dead' THEN detail ELSE last_error END, cause,
               _renewed_at, _origin, _timer, _since
        FROM (SELECT (run).tid, (run).answer, (run).detail, CASE WHEN attempted THEN (run).data END AS result
              FROM (SELECT unnest(runs) AS run) AS listed OFFSET 0) AS r
        JOIN due.tasks t ON t.ctid = r.tid
        WHERE h.record_done OR answer <> 'done' OR followed OR idempotency_key IS NOT NULL
        RETURNING CASE WHEN followed OR idempotency_key IS NOT NULL THEN id END AS id)
    SELECT array_agg(id) INTO ids FROM recorded WHERE id IS NOT NULL;

    DELETE FROM due.tasks WHERE ctid = ANY (ARRAY(SELECT (unnest(runs)).tid));
    RETURN ids;
END $$;

-- "attempted" says that the answers are an action's. Otherwise they are the status check's, and
-- the handler's work inside the database is still to do for those that are 'done'.
-- Returns the runs with the answers that took effect.
CREATE FUNCTION due._settle(h due.handlers, runs due._run[], attempted boolean) RETURNS due._run[]
LANGUAGE plpgsql AS $$
DECLARE
    at        timestamptz := clock_timestamp();
    final     text[] := CASE WHEN h.fallback IS NULL THEN '{done,skipped,dead,expired}' ELSE '{done,skipped}' END;
    finishing due._run[] := runs;
    requeued  due._run[] := '{}';
    acting    due._run[];
    followed  bigint[];
BEGIN
    IF runs = '{}' THEN
        RETURN runs;
    END IF;

    -- The triggers on due.tasks are for the application's writes.
    PERFORM set_config('due.settling', 'on', true);
    IF EXISTS (SELECT FROM (SELECT unnest(runs) AS run) AS listed WHERE (run).answer <> ALL (final)) THEN
        SELECT coalesce(array_agg(run) FILTER (WHERE (run).answer = ANY (final)), '{}'),
               coalesce(array_agg(run) FILTER (WHERE (run).answer <> ALL (final)), '{}')
        INTO finishing, requeued
        FROM (SELECT CASE WHEN (run).answer = 'failed' AND (run).attempt + 1 >= h.max_attempts
                          THEN due._answered(run, 'dead') ELSE run END AS run
              FROM (SELECT unnest(runs) AS run) AS listed) AS judged;
        PERFORM due._requeue(h, requeued, at);
        IF h.ordered AND h.fallback IS NOT NULL THEN
            PERFORM due._release_keys(h.name, ARRAY(SELECT (unnest(requeued)).key));
        END IF;
    END IF;
    IF finishing <> '{}' THEN
        followed := due._finish(h, finishing, attempted, at);
    END IF;
    PERFORM set_config('due.settling', '', true);

    IF NOT attempted THEN
        acting := due._with_answer(finishing, 'done');
        IF acting <> '{}' AND h.kind = 'cancel' THEN
            PERFORM due._cancel(h, acting);
        END IF;
        IF acting <> '{}' AND h._call IS NOT NULL THEN
            PERFORM due._call(h, acting, at);
        END IF;
    END IF;

    IF followed IS NOT NULL THEN
        PERFORM due._follow_up(h, followed, at);
    END IF;
    RETURN finishing || requeued;
END $$;

-- functions/status.sql

-- Looking without touching: due.status and due.explain.

-- Counts stop at cap, so that the cost does not grow with the tables. They look only in the queues
-- that have a head: a call of due._count_queued for each handler takes half as long again.
CREATE FUNCTION due._status(cap bigint)
RETURNS TABLE (handler text, waiting bigint, due bigint, running bigint, dead bigint, lag interval,
               paused boolean, problem text, last_seen timestamptz, capped boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
#variable_conflict use_column
DECLARE
    any_held boolean := EXISTS (SELECT FROM due.tasks WHERE _held);
BEGIN
    RETURN QUERY
    SELECT h.name, least(cap, counted.queued + counted.held), least(cap, overdue.due + coalesce(blocked.count, 0)),
           coalesce(claims.running, 0), counted.dead,
           now() - least(head.run_at, blocked.since, now()),
           h.paused, h.problem, seen.at, cap <= greatest(counted.queued + counted.held, counted.dead)
    FROM due.handlers h
    LEFT JOIN (SELECT handler, min(run_at) AS run_at, array_agg(priority) AS priorities FROM due._heads() GROUP BY handler)
           AS head ON head.handler = h.name
    LEFT JOIN (SELECT handler, count(*) AS running FROM due.tasks WHERE _daemon IS NOT NULL GROUP BY handler) AS claims
           ON claims.handler = h.name
    LEFT JOIN (SELECT handler, max(seen_at) AS at FROM due._runners JOIN due._daemons ON id = daemon
               WHERE problem IS NULL GROUP BY handler) AS seen ON seen.handler = h.name
    CROSS JOIN LATERAL (
        SELECT (SELECT count(*) FROM (
                    SELECT FROM due.tasks
                    WHERE head.run_at <= now() AND handler = h.name AND priority = ANY (head.priorities) AND run_at <= now()
                      AND _daemon IS NULL AND _held IS NULL LIMIT cap) AS few) AS due
        OFFSET 0) AS overdue
    CROSS JOIN LATERAL (
        SELECT overdue.due + (SELECT count(*) FROM (
                    SELECT FROM due.tasks
                    WHERE handler = h.name AND priority = ANY (head.priorities) AND run_at > now()
                      AND _daemon IS NULL AND _held IS NULL LIMIT cap - overdue.due) AS few) AS queued,
               CASE WHEN any_held THEN due._count_held(h.name, cap) ELSE 0 END AS held,
               (SELECT count(*) FROM (SELECT FROM due.history WHERE outcome = 'dead' AND handler = h.name LIMIT cap) AS few) AS dead
        OFFSET 0) AS counted
    LEFT JOIN LATERAL (
        SELECT (b).* FROM (
            SELECT due._blocked(h.name) AS b FROM due.tasks
            WHERE handler = h.name AND priority = ANY (head.priorities) AND run_at > now() AND run_at <= now() + '2 seconds'
              AND _daemon IS NULL AND _held IS NULL LIMIT 1) AS soon) AS blocked ON true
    ORDER BY h.name;
END $$;

CREATE VIEW due.status AS SELECT * FROM due._status(1000000);

COMMENT ON VIEW due.status IS 'A row per handler. Counts stop at a million, and capped says when one has.';
COMMENT ON COLUMN due.status.waiting IS 'Unfinished tasks that are not running, due ones included.';
COMMENT ON COLUMN due.status.lag IS 'How long the oldest due task has been due.';
COMMENT ON COLUMN due.status.last_seen IS 'The last heartbeat of a daemon that can run this handler.';

-- With max_rows, the cost does not grow with the key's tasks. History is not indexed by key and
-- time, so where a key has very many rows, the latest come from two samples: the end of the key's
-- part of the index, and the newest rows of all.
CREATE FUNCTION due.explain(key anycompatible, max_rows bigint DEFAULT NULL)
RETURNS TABLE (at timestamptz, handler text, id bigint, state text, attempt integer, detail text,
               run_at timestamptz, payload jsonb, result jsonb, errors jsonb, cause jsonb)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    WITH RECURSIVE sampled AS MATERIALIZED (
        -- With "=" the planner would drop the order, and read the oldest.
        SELECT ctid, finished_at, id FROM due.history
        WHERE key >= explain.key::text COLLATE "C" AND key <= explain.key::text COLLATE "C"
        ORDER BY key DESC LIMIT 50 * max_rows
    ), finished AS (
        TABLE sampled
        UNION
        SELECT ctid, finished_at, id
        FROM (SELECT ctid, finished_at, id, key FROM due.history WHERE outcome <> 'dead'
              ORDER BY finished_at DESC LIMIT 50 * max_rows) AS newest
        WHERE (SELECT count(*) FROM sampled) = 50 * max_rows AND key = explain.key::text COLLATE "C"
        ORDER BY finished_at DESC, id DESC LIMIT max_rows
    ), involved (name) AS (
        (SELECT handler FROM due.tasks WHERE key = explain.key::text COLLATE "C" ORDER BY handler LIMIT 1)
        UNION ALL
        SELECT following.* FROM involved, LATERAL (
            SELECT handler FROM due.tasks WHERE key = explain.key::text COLLATE "C" AND handler > name
            ORDER BY handler LIMIT 1) AS following
    ), unfinished AS (
        SELECT next.ctid FROM involved, LATERAL (
            SELECT ctid, CASE WHEN _daemon IS NULL THEN coalesce(_set_for, run_at) ELSE '-infinity' END AS turn, id
            FROM due.tasks WHERE key = explain.key::text COLLATE "C" AND handler = name
            ORDER BY turn, id LIMIT max_rows) AS next
        ORDER BY turn, id LIMIT max_rows)
    SELECT finished_at, handler, id, outcome, attempt, detail, run_at, payload, result, errors, cause
    FROM due.history WHERE ctid = ANY (ARRAY(SELECT ctid FROM finished))
    UNION ALL
    SELECT t.run_at, t.handler, t.id,
           CASE WHEN _daemon IS NOT NULL THEN 'running' WHEN t.run_at <= now() AND _held IS NULL THEN 'due' ELSE 'waiting' END,
           t.attempt,
           CASE WHEN _daemon IS NOT NULL THEN NULL
                WHEN h.paused THEN 'the handler is paused'
                WHEN h.problem IS NOT NULL THEN 'the handler has a problem: ' || h.problem
                WHEN _held THEN 'behind an earlier task of this key'
                WHEN _blocked THEN 'put off by a lock'
                ELSE 'to be retried after: ' || t.last_error END,
           coalesce(_set_for, t.run_at), t.payload, NULL, coalesce(_errors, '[]'), t.cause
    FROM due.tasks t LEFT JOIN due.handlers h ON h.name = t.handler
    WHERE t.ctid = ANY (ARRAY(TABLE unfinished))
    ORDER BY 1, 3
$$;

COMMENT ON FUNCTION due.explain IS
    'Every finished, running and planned task of a key, in time order. max_rows keeps so many of the last finished, and of the next.';

-- functions/target.sql

-- What a handler's names stand for. They are looked up for every batch, so that the
-- application's migrations take effect, or show as a problem, at once.

-- A type with no domain and no length: a cast to varchar(8) would cut a longer key short.
CREATE FUNCTION due._bare_type(type oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    base oid := 0;
BEGIN
    -- No built-in type is a domain.
    IF type >= 10000 THEN
        base := (SELECT typbasetype FROM pg_catalog.pg_type WHERE oid = type);
    END IF;
    RETURN CASE WHEN base = 0 THEN format_type(type, -1) ELSE due._bare_type(base) END;
END $$;

CREATE FUNCTION due._column_type(h due.handlers, column_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rel  regclass := to_regclass(h._target);
    type oid := (SELECT atttypid FROM pg_catalog.pg_attribute
                 WHERE attrelid = rel AND attname = column_name::name AND attnum > 0);
BEGIN
    IF type IS NULL THEN
        RAISE undefined_column USING MESSAGE = format('%s has no column "%s"%s', h.target, column_name,
            due._did_you_mean(column_name, ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute
                                                 WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped)));
    END IF;
    RETURN due._bare_type(type);
END $$;

-- True unless this is the key column that the handler was defined with. A renamed column keeps its
-- number. One that was restored, or that a wider copy replaced, keeps its name.
CREATE FUNCTION due._is_another_key(h due.handlers, name text, number smallint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT name <> h._key_name AND number <> h._key_number
$$;

CREATE FUNCTION due._target_key(h due.handlers, OUT name text, OUT number smallint, OUT type text, OUT is_unique boolean, OUT equals text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rel regclass := to_regclass(h._target);
BEGIN
    IF rel IS NULL THEN
        RAISE undefined_table USING MESSAGE = format('table %s does not exist', h._target);
    END IF;

    SELECT a.attname, a.attnum, i.indisunique AND i.indnkeyatts = 1 INTO name, number, is_unique
    FROM pg_catalog.pg_index i
    JOIN pg_catalog.pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
    WHERE i.indrelid = rel AND i.indisvalid AND i.indpred IS NULL
      AND coalesce(a.attname = h.key_column::name, i.indisprimary AND i.indnkeyatts = 1)
    ORDER BY 3 DESC LIMIT 1;

    IF name IS NULL AND h.key_column IS NULL THEN
        RAISE undefined_column USING MESSAGE =
            format('%s has no one-column primary key; set key_column to the column that identifies a row', h.target);
    ELSIF h.key_column IS NULL AND due._is_another_key(h, name, number) THEN
        -- The keys of waiting tasks would name other rows.
        RAISE undefined_column USING MESSAGE = format(
            'the primary key of %s was "%s" and is now "%s"; set key_column to the column that the tasks'' keys are in',
            h.target, h._key_name, name);
    END IF;
    type := due._column_type(h, coalesce(name, h.key_column));
    IF name IS NULL THEN
        RAISE undefined_object USING MESSAGE =
            format('key_column "%s" has no index; run CREATE INDEX ON %s (%1$I)', h.key_column, h._target);
    END IF;
    equals := due._equals(quote_ident(name), type);
    -- An index does not reach into tables that inherit from its own.
    is_unique := is_unique AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_class WHERE oid = rel AND relhassubclass AND relkind = 'r');
END $$;

-- The SQL test that a row of the target is in one of the handler's statuses.
CREATE FUNCTION due._status_test(h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    type text;
BEGIN
    IF h.when_status IS NULL THEN
        RETURN 'true';
    END IF;
    type := due._column_type(h, h.status_column);
    RETURN format('%s ANY (%L::%s[])', due._equals(quote_ident(h.status_column), type), h.when_status, type);
END $$;

-- The function that "call" means: shop.release_stock or shop.release_stock(bigint).
CREATE FUNCTION due._callee(call text, OUT name text, OUT key_type text, OUT takes_data boolean, OUT is_void boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    parts   text[] := parse_ident(call, false);
    exact   oid    := CASE WHEN call ~ E'\\(\\s*[^\\s)].*\\)$' THEN coalesce(to_regprocedure(call), 0) END;
    home    oid    := to_regnamespace(quote_ident(parts[cardinality(parts) - 1]));
    matches integer;
    usable  boolean;
BEGIN
    SELECT format('%s.%I', pronamespace::regnamespace, proname),
           CASE WHEN pronargs > 0 THEN due._bare_type(proargtypes[0]) END,
           shape.with_data, prorettype = 'void'::regtype, fits, count(*) FILTER (WHERE fits) OVER ()
    INTO name, key_type, takes_data, is_void, usable, matches
    FROM pg_catalog.pg_proc p,
         LATERAL (SELECT pronargs > 1 AND proargtypes[1] = 'jsonb'::regtype AS with_data) AS shape,
         LATERAL (SELECT prokind = 'f' AND NOT proretset AND (pronargs = 0 OR proargtypes[0] NOT IN ('json'::regtype, 'jsonb'::regtype))
                         AND pronargs - pronargdefaults <= 1 + shape.with_data::integer AS fits) AS test
    WHERE proname = parts[cardinality(parts)]::name AND p.oid = coalesce(exact, p.oid) AND pronamespace = home
    ORDER BY fits DESC LIMIT 1;

    IF name IS NULL THEN
        RAISE undefined_function USING MESSAGE = format('function %s does not exist%s', call,
            due._did_you_mean(parts[cardinality(parts)], ARRAY(SELECT proname::text FROM pg_catalog.pg_proc WHERE pronamespace = home)));
    ELSIF NOT usable THEN
        RAISE invalid_function_definition USING MESSAGE =
            format('%s must be a function that takes (), (key) or (key, payload jsonb) and returns one value or void', name);
    ELSIF matches > 1 THEN
        RAISE ambiguous_function USING MESSAGE =
            format('several functions are named %s; add the argument types, as in %1$s(bigint)', name);
    END IF;
END $$;

-- Why a key can never work for this handler, or null.
CREATE FUNCTION due._key_flaw(h due.handlers, key text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    type text;
BEGIN
    FOREACH type IN ARRAY array_remove(ARRAY[
        CASE WHEN h._target IS NOT NULL THEN (due._target_key(h)).type END,
        CASE WHEN h._call IS NOT NULL THEN (due._callee(h._call)).key_type END], NULL)
    LOOP
        BEGIN
            EXECUTE format('SELECT $1::%s', type) USING key;
        EXCEPTION WHEN data_exception THEN
            RETURN format('key %L is not a valid %s', key, type);
        END;
    END LOOP;
    RETURN NULL;
END $$;

-- functions/task_delete.sql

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

-- functions/task_insert.sql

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

-- functions/tasks.sql

-- What makes a task valid, and the application's UPDATE of one.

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
    -- A cause vouches for the key and payload that it came with.
    IF (new.key, new.payload) IS DISTINCT FROM (old.key, old.payload) THEN
        new.cause := NULL;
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

-- due._settle passes by this trigger, which only an admin may.
CREATE TRIGGER change BEFORE UPDATE OF handler, key, run_at, payload, priority, idempotency_key, traceparent ON due.tasks
    FOR EACH ROW
    WHEN (current_setting('due.settling', true) IS DISTINCT FROM 'on' OR NOT has_table_privilege('due.handlers'::regclass, 'UPDATE'))
    EXECUTE FUNCTION due._change_task();

-- functions/timer_cancel.sql

-- The trigger costs more per row than a cancel does, so a cancel tells the timers of its rows as a set.

-- Wraps a cancel's UPDATE in a statement that also follows it, and gives the number of rows. The statement
-- stays as it is if the timers need nothing. Null leaves the work, if there is any, to the trigger.
CREATE FUNCTION due._with_timers(h due.handlers, statement text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    spent    text := current_setting('due.spent_timer', true); -- see due._skip_stale
    timer    record;
    id       integer;
    terms    record;
    key      record;
    returned text[];
    followed text[];
BEGIN
    FOR timer IN SELECT * FROM due._timers_on(h._target) LOOP
        id := (timer.t)._id;
        CONTINUE WHEN (timer.t).handler = h.name AND id::text = spent;
        BEGIN
            terms := due._timer_terms(timer.t, timer.h, '');
            key := due._target_key(timer.h);
        EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
            RETURN NULL;
        END;
        -- A subquery still sees the row as it was.
        returned := returned || format(
            '%2$s AS _key%1$s, %3$s AS _since%1$s, CASE WHEN %3$s IS NOT NULL THEN '
            '(SELECT %3$s FROM %4$s AS _before WHERE _before.%6$s %4$s.%5$I::%7$s LIMIT 1) END AS _was%1$s',
            id, terms.key, terms.since, h._target, key.name, key.equals, key.type);
        followed := followed || format(
            'due._follow_cancel(%1$s, %2$L, pg_catalog.array_agg(_key%1$s) FILTER (WHERE _was%1$s IS NULL), '
            'pg_catalog.array_agg(%3$s) FILTER (WHERE _since%1$s IS NOT NULL AND _since%1$s IS DISTINCT FROM _was%1$s))',
            id, format('status is %L', h.set_status),
            due._write_source(timer.t, '_key' || id, '_was' || id, '_key' || id, '_since' || id, 'false'));
    END LOOP;

    IF NOT FOUND OR NOT due._can_follow_as_set(h) THEN
        RETURN NULL;
    ELSIF returned IS NULL THEN
        RETURN statement;
    END IF;
    -- This follows the rows before the application's AFTER triggers can write them again.
    RETURN format('WITH _cancelled AS (%s RETURNING %s) SELECT count(*), %s FROM _cancelled',
                  statement, array_to_string(returned, ', '), array_to_string(followed, ', '));
END $$;

-- What the application's triggers write is told apart by its depth. What a rule or a function in also_set
-- writes is not, and a parent or a partition may have timers of its own. Only the trigger needs no right to read.
CREATE FUNCTION due._can_follow_as_set(h due.handlers) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN has_table_privilege(h._target, 'SELECT')
       AND NOT (SELECT relhasrules OR relispartition FROM pg_catalog.pg_class WHERE oid = to_regclass(h._target))
       AND NOT EXISTS (SELECT FROM due.timers JOIN due.handlers ON name = handler
                       WHERE _target <> h._target AND pg_partition_root(to_regclass(_target)) = to_regclass(h._target))
       AND NOT EXISTS (SELECT FROM regexp_matches(h.also_set, E'([\\w$]+)"?\\s*\\(', 'g') AS called, LATERAL (
                           SELECT FROM pg_catalog.pg_proc
                           WHERE proname IN (called[1]::name, lower(called[1])::name) AND provolatile = 'v'
                             AND pronamespace <> 'pg_catalog'::regnamespace LIMIT 1) AS volatile);
END $$;

CREATE FUNCTION due._follow_cancel(timer integer, reason text, unarmed text[], writes due._write[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF unarmed IS NOT NULL THEN
        PERFORM due._disarm(ARRAY[timer], unarmed, reason);
    END IF;
    IF writes IS NOT NULL THEN
        EXECUTE due._arm_statement('timer', $sql$
            SELECT timer, handler, key, kept, due._deadline(kept, delay, timezone)
            FROM (SELECT w.*, CASE WHEN old_since IS NULL THEN since ELSE due._move(w) END AS kept FROM unnest($1) AS w) AS moved
            $sql$) USING writes;
    END IF;
END $$;

-- functions/timer_check.sql

-- The timers' part of the status check: a row is never acted on for a deadline that it no longer has.

-- A status check with that test after it. The function's snapshot is younger than the check's locks.
CREATE FUNCTION due._with_deadline_test(h due.handlers, statement text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN EXISTS (SELECT FROM due.timers WHERE handler = h.name)
                THEN format('SELECT due._skip_stale(%L, (%s))', h.name, statement) ELSE statement END;
END $$;

-- SQL for the test that the row of the task "_task" still has that task's deadline.
CREATE FUNCTION due._deadline_test(t due.timers, h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    terms record := due._timer_terms(t, h, '_row.');
    key   record := due._target_key(h);
BEGIN
    RETURN format('EXISTS (SELECT FROM %s AS _row WHERE _row.%s (SELECT _task.key COLLATE "default")::%s AND %s %s OFFSET 0)',
                  h._target, key.equals, key.type, terms.since,
                  CASE WHEN t.since_column IS NULL THEN 'IS NOT NULL' ELSE '= _task._since' END);
END $$;

-- A backfill locks no row, so the trigger may have armed the same one at the same time. Its task counts.
CREATE FUNCTION due._is_superseded(task due.tasks) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM (SELECT _timer, _since, _origin FROM due.tasks WHERE key = task.key
                     UNION ALL
                     SELECT _timer, _since, _origin FROM due.history
                     WHERE key = task.key AND outcome NOT IN ('withdrawn', 'skipped') AND finished_at - task.created_at > '0') AS other
        WHERE _timer = task._timer AND _origin = 'timer'
          AND (_since = task._since OR (SELECT since_column IS NULL FROM due.timers WHERE _id = task._timer)));
END $$;

CREATE FUNCTION due._skip_stale(name text, runs due._run[]) RETURNS due._run[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    h       due.handlers := due._handler(name);
    tids    tid[] := ARRAY(SELECT (run).tid FROM (SELECT unnest(runs) AS run) AS listed WHERE (run).answer = 'done');
    recalls boolean := EXISTS (SELECT FROM due._recalls);
    own     integer := (SELECT min(_id) FROM due.timers WHERE handler = h.name);
    all_own boolean;
    t       due.timers;
    moved   bigint[];
    stale   bigint[];
    unknown bigint[] := '{}';
BEGIN
    SELECT coalesce(array_agg(id) FILTER (WHERE _origin = 'backfill' AND due._is_superseded(task)
                                             OR recalls AND due._is_recalled(_timer, key, id)), '{}'),
           bool_and(_timer IS NOT DISTINCT FROM own)
    INTO stale, all_own FROM due.tasks task WHERE ctid = ANY (tids);
    -- Then the cancel that follows leaves this timer nothing to withdraw.
    PERFORM set_config('due.spent_timer', CASE WHEN all_own THEN own::text ELSE '' END, true);

    FOR t IN SELECT * FROM due.timers WHERE handler = h.name AND since_column IS NOT NULL LOOP
        IF (due._timer_flaw(t, h)).flaw IS NULL THEN
            EXECUTE format('SELECT ARRAY(SELECT id FROM due.tasks AS _task WHERE ctid = ANY ($1) AND _timer = $2 AND NOT %s)',
                           due._deadline_test(t, h)) INTO moved USING tids, t._id;
            stale := stale || moved;
        ELSIF EXISTS (SELECT FROM due._misses WHERE timer = t._id) THEN
            -- The column cannot be read, and a write may have changed it.
            unknown := unknown || ARRAY(SELECT id FROM due.tasks WHERE ctid = ANY (tids) AND _timer = t._id);
        END IF;
    END LOOP;

    IF stale = '{}' AND unknown = '{}' THEN
        RETURN runs;
    END IF;
    RETURN ARRAY(
        SELECT CASE WHEN (run).id IN (SELECT unnest(stale))
                    THEN ROW((run).tid, (run).id, (run).run_at, (run).attempt, (run).key,
                             'skipped', 'the row no longer has this deadline', NULL, NULL)::due._run
                    WHEN (run).id IN (SELECT unnest(unknown))
                    THEN ROW((run).tid, (run).id, (run).run_at, (run).attempt, (run).key,
                             'later', 'its timer cannot read the row''s deadline', NULL, NULL)::due._run
                    ELSE run END
        FROM (SELECT unnest(runs) AS run) AS listed);
END $$;

-- functions/timer_problems.sql

-- Noticing that the application's migrations have broken a timer, and mending what can be mended.

-- Rewrites an outdated function, or attaches triggers to a table that was made anew.
CREATE FUNCTION due._mend_triggers(target text, state text) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
BEGIN
    IF state = 'outdated' THEN
        PERFORM due._write_trigger_functions(target, current_user);
    ELSE
        PERFORM due._attach_triggers(target, ARRAY(SELECT (t)._id FROM due._timers_on(target)));
    END IF;
END $$;

-- What is wrong with a table's triggers, or null.
CREATE FUNCTION due._trigger_trouble(target text, mend boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    state text;
BEGIN
    state := due._trigger_state(target);
    IF state = 'disabled' THEN
        PERFORM due._miss((t)._id, 'its trigger was disabled') FROM due._timers_on(target);
        RETURN format('its trigger is disabled; run ALTER TABLE %s ENABLE TRIGGER USER', target);
    -- A broken timer keeps its old code, which works again the moment that the column is back.
    ELSIF state <> 'current' AND mend
          AND NOT EXISTS (SELECT FROM due._timers_on(target) WHERE (due._timer_flaw(t, h)).flaw IS NOT NULL) THEN
        PERFORM due._mend_triggers(target, state);
        RETURN NULL;
    END IF;
    RETURN CASE WHEN state = 'missing' THEN format('%s has lost its trigger', target) END;
EXCEPTION WHEN OTHERS THEN
    RETURN format('its trigger on %s is %s: %s', target, coalesce(state, 'out of reach'), SQLERRM);
END $$;

-- Sets the problem of each timer on a table.
CREATE FUNCTION due._examine_timers(target text, mend boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trouble text := due._trigger_trouble(target, mend);
    timer   record;
    said    text;
BEGIN
    FOR timer IN SELECT t, h, unfit.* FROM due._timers_on(target), due._timer_flaw(t, h) AS unfit LOOP
        -- The trigger compares text, and so does not notice a status that no longer fits its column.
        IF timer.state LIKE '22%' THEN
            PERFORM due._miss((timer.t)._id, timer.flaw);
        END IF;
        said := nullif(concat_ws('; ', coalesce(timer.flaw, trouble), (
            SELECT format('rows written meanwhile were missed (%s); run SELECT * FROM due.backfill(%L, apply => true)', reason, (timer.t).handler)
            FROM due._misses m WHERE m.timer = (timer.t)._id ORDER BY id LIMIT 1)), '');
        IF said IS DISTINCT FROM (timer.t).problem THEN
            UPDATE due.timers SET problem = said WHERE _id = (timer.t)._id;
        END IF;
        PERFORM due._show_timer_problem((timer.t).handler);
    END LOOP;
END $$;

-- What a handler's own problem says of its timers. It does not stop the handler's tasks.
CREATE FUNCTION due._timer_problem(name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT due._timer_label(t) || ': ' || problem FROM due.timers t
            WHERE handler = name COLLATE "C" AND problem IS NOT NULL ORDER BY delay LIMIT 1);
END $$;

-- A problem of the handler's own comes first.
CREATE FUNCTION due._show_timer_problem(handler text) RETURNS void
LANGUAGE sql AS $$
    UPDATE due.handlers SET problem = due._timer_problem(name)
    WHERE name = handler COLLATE "C" AND coalesce(starts_with(problem, 'timer at '), true)
      AND problem IS DISTINCT FROM due._timer_problem(name)
$$;

-- Changes with anything in the catalog that a timer depends on, and costs far less than examining it.
CREATE FUNCTION due._table_fingerprint(target text) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    rel oid;
BEGIN
    rel := to_regclass(target);
    RETURN md5(ARRAY(
        SELECT xmin FROM pg_catalog.pg_class WHERE oid = rel
        UNION ALL SELECT xmin FROM pg_catalog.pg_attribute WHERE attrelid = rel AND attnum > 0
        UNION ALL SELECT xmin FROM pg_catalog.pg_index WHERE indrelid = rel
        UNION ALL SELECT xmin FROM pg_catalog.pg_trigger WHERE tgrelid = rel
        UNION ALL SELECT xmin FROM pg_catalog.pg_inherits WHERE inhparent = rel
        UNION ALL SELECT e.xmin FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_enum e ON enumtypid = atttypid WHERE attrelid = rel)::text);
EXCEPTION WHEN insufficient_privilege THEN
    RETURN NULL;
END $$;

CREATE FUNCTION due._tend_timers() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    watched record;
    seen    text;
BEGIN
    IF EXISTS (SELECT FROM due._recalls) THEN
        PERFORM due._withdraw_recalled();
    END IF;
    FOR watched IN
        SELECT _target, array_agg(_id) AS timers, array_agg(_seen) AS seen,
               bool_and(t.problem IS NULL AND NOT EXISTS (SELECT FROM due._misses WHERE timer = _id)) AS healthy
        FROM due.timers t JOIN due.handlers ON name = handler GROUP BY _target
    LOOP
        seen := due._table_fingerprint(watched._target);
        CONTINUE WHEN watched.healthy AND seen = ALL (watched.seen);
        EXIT WHEN NOT pg_try_advisory_xact_lock(due._lock_id('timers', ''));
        PERFORM due._examine_timers(watched._target, true);
        UPDATE due.timers SET _seen = seen WHERE _id = ANY (watched.timers) AND _seen IS DISTINCT FROM seen;
    END LOOP;
EXCEPTION WHEN lock_not_available THEN
    RETURN; -- The next round comes in a second.
END $$;

-- functions/timer_recalls.sql

-- Withdrawing later the tasks that a write could not withdraw on the spot.

-- Disowns tasks without touching them. The status check skips them, and upkeep withdraws them.
CREATE FUNCTION due._recall(timers integer[], keys text[], why text) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO due._recalls (below, timer, key, reason)
    SELECT nextval('due.tasks_id_seq'), timer, key, why FROM unnest(timers) AS timer, unnest(coalesce(keys, '{NULL}')) AS key
    WHERE key IS NULL OR octet_length(key) <= 512
$$;

CREATE FUNCTION due._is_recalled(timer_id integer, task_key text, task bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- The subtraction keeps the planner off the primary key.
    RETURN EXISTS (SELECT FROM due._recalls WHERE key = task_key COLLATE "C" AND timer = timer_id AND below - task > 0)
        OR EXISTS (SELECT FROM due._recalls WHERE key IS NULL AND timer = timer_id AND below - task > 0);
END $$;

-- Withdraws the tasks that were recalled. A recall stays until none of its tasks is left.
CREATE FUNCTION due._withdraw_recalled() RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    recall due._recalls;
    ids    bigint[];
    gone   bigint;
BEGIN
    FOR recall IN SELECT * FROM due._recalls ORDER BY below LIMIT 2000 FOR UPDATE SKIP LOCKED LOOP
        IF recall.key IS NULL THEN
            ids := ARRAY(SELECT id FROM due.tasks WHERE _timer = recall.timer AND id < recall.below LIMIT 5000);
        ELSE
            ids := ARRAY(SELECT id FROM due.tasks WHERE key = recall.key AND _timer = recall.timer AND recall.below - id > 0);
        END IF;
        PERFORM set_config('due.withdrawal', recall.reason, true);
        DELETE FROM due.tasks WHERE id = ANY (ARRAY(SELECT id FROM due.tasks WHERE id = ANY (ids) FOR UPDATE SKIP LOCKED));
        GET DIAGNOSTICS gone = ROW_COUNT;
        DELETE FROM due._recalls WHERE below = recall.below AND gone = cardinality(ids) AND gone < 5000;
    END LOOP;
    PERFORM set_config('due.withdrawal', '', true);
END $$;

-- functions/timer_source.sql

-- The text of the trigger function that each table with timers gets. It names only the columns that
-- its timers read. Nothing in the catalog depends on those columns, so the application may alter them
-- freely. The timers are part of the text, which no snapshot can hide.
--
-- PL/pgSQL sets each expression up anew in every transaction that reaches it, at a cost that grows
-- with its length. So the function keeps to plain variables, and branches before it computes.

-- An expression that reads a column also names the table. That has it planned anew after
-- ALTER TABLE, where it would otherwise fail on the column's old type. The planner drops the test.
CREATE FUNCTION due._tied_to(target text, expression text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('(CASE WHEN %L::regclass IS NOT NULL THEN %s END)', target, expression)
$$;

-- The template once for each timer, whose id is %1$s, joined by "glue".
CREATE FUNCTION due._for_each_timer(timers due.timers[], template text, glue text DEFAULT ' ') RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(format(template, _id), glue) FROM unnest(timers)
$$;

-- The code that reads the row for timers that read it alike. It cannot fail, and writes
-- nothing unless a timer is broken, so its subtransaction takes no transaction id.
CREATE FUNCTION due._reading_source(timers due.timers[], h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    before    record := due._timer_terms(timers[1], h, 'old.');
    after     record := due._timer_terms(timers[1], h, 'new.');
    ours      text := format('TG_RELID = %L::regclass', h._target);
    old_row   text := format('IF TG_OP <> ''INSERT'' THEN old_key := %s; old_since := %s; END IF;',
                             due._tied_to(h._target, before.key), due._tied_to(h._target, before.since));
    type_test text;
BEGIN
    IF due._is_partitioned(h._target) THEN
        ours := format('pg_partition_root(TG_RELID) = pg_partition_root(%L)', h._target);
        old_row := format('old_key := CASE WHEN TG_OP = ''INSERT'' THEN %s ELSE %s END; old_since := due._join_move(%s, TG_OP, old_key, %s);',
                          due._tied_to(h._target, after.key), before.key, timers[1]._id, due._tied_to(h._target, before.since));
    END IF;
    IF timers[1].since_column IS NOT NULL THEN
        type_test := format('IF NOT %s THEN RAISE ''its since_column is of a type that it cannot read''; END IF;',
                            due._tied_to(h._target, after.fits));
    END IF;
    RETURN format($sql$
    BEGIN
        IF (%2$s) IS NOT TRUE THEN
            RETURN NULL; -- Another table has taken this one's name.
        END IF;
        %3$s
        %4$s
        since := %5$s;
        IF since IS NOT NULL THEN
            key_%1$s := %6$s;
        ELSE
            reason := CASE WHEN TG_OP = 'DELETE' THEN 'the row was deleted' ELSE %7$s END;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        since := NULL;
        old_since := NULL;
        %8$s
    END;$sql$, timers[1]._id, ours, type_test, old_row, due._tied_to(h._target, after.since), due._tied_to(h._target, after.key),
        due._tied_to(h._target, after.reason), due._for_each_timer(timers, 'PERFORM due._miss(%s, SQLERRM);'));
END $$;

-- The code that acts on what was read. It moves tasks, and notes those to add and to withdraw.
CREATE FUNCTION due._following_source(timers due.timers[], h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids    integer[] := ARRAY(SELECT _id FROM unnest(timers));
    shared boolean := due._key_is_deferrable(h);
    -- An updated row may find a task left over, and so may a new one whose partition was truncated unseen.
    fresh  text := CASE WHEN due._is_partitioned(h._target) THEN 'false' ELSE 'TG_OP = ''INSERT''' END;
    moves  text;
    leave  text;
BEGIN
    SELECT string_agg(format('since_%s := due._move(%s);', t._id, w), ' '),
           string_agg(format(E'\n        PERFORM due._disarm(ARRAY[_timer], ARRAY[old_key], reason, id) FROM due._task_before(%s) WHERE id IS NOT NULL;', w), '')
    INTO moves, leave
    FROM unnest(timers) AS t,
         due._write_source(t, 'old_key', 'old_since', 'key_' || ids[1], 'since',
                           CASE WHEN shared THEN 'TG_OP <> ''INSERT'' AND age(old.xmin) > 0' ELSE 'false' END) AS w;

    IF shared THEN
        fresh := 'old_since IS NULL'; -- Any other task under the key is another row's, so a row that leaves takes only its own.
    ELSE
        leave := format($sql$
        IF old_key <> left_key OR reason <> left_reason THEN
            unused := due._disarm(leaving, ARRAY[left_key], left_reason);
            leaving := NULL;
        END IF;
        leaving := leaving || %L::integer[];
        left_key := old_key;
        left_reason := reason;$sql$, ids);
    END IF;
    RETURN format($sql$
    IF since IS NOT NULL THEN
        IF %s THEN
            %s
        ELSE
            %s
        END IF;
    ELSIF old_since IS NOT NULL THEN%s
    ELSIF TG_OP = 'TRUNCATE' THEN
        unused := due._disarm(%L, NULL, 'the table was truncated');
    END IF;
$sql$, fresh, due._for_each_timer(timers, 'since_%s := since;'), moves, leave, ids);
END $$;

-- The code that lets an UPDATE through at once, if it changes none of these columns.
CREATE FUNCTION due._shortcut_source(target text, columns text[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format($sql$
    IF TG_OP = 'UPDATE' THEN
        BEGIN
            IF %s THEN
                RETURN NULL;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            NULL; -- The timer whose column it is says so below.
        END;
    END IF;
$sql$, due._tied_to(target, format('record_image_eq(ROW(%s), ROW(%s))', string_agg(due._field('old.', name), ', ' ORDER BY name),
                                   string_agg(due._field('new.', name), ', ' ORDER BY name))))
    FROM (SELECT DISTINCT unnest(columns) COLLATE "C") AS watched (name)
$$;

-- A row's timers nearly always start and end together, so they share one INSERT and one DELETE.
CREATE FUNCTION due._trigger_source(target text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    alike   record;
    working due.timers[];
    columns text[];
    tasks   text[];
    blocks  text;
    broken  text;
BEGIN
    FOR alike IN
        SELECT array_agg(t ORDER BY (t)._id) AS timers, min((t)._id) AS first, (array_agg(h))[1] AS h, flaw, terms
        FROM (SELECT t, h, flaw, CASE WHEN flaw IS NULL THEN to_jsonb(due._timer_terms(t, h, '')) END AS terms
              FROM due._timers_on(target), due._timer_flaw(t, h)) AS timer
        GROUP BY flaw, terms ORDER BY first
    LOOP
        IF alike.flaw IS NOT NULL THEN
            broken := concat(broken, string_agg(format(E'\n    PERFORM due._miss(%s, %L);', _id, alike.flaw), '')) FROM unnest(alike.timers);
            CONTINUE;
        END IF;
        working := working || alike.timers;
        columns := columns || ARRAY(SELECT jsonb_array_elements_text(alike.terms -> 'columns'));
        tasks := tasks || ARRAY(SELECT format('(%s)', due._task_source(t, 'key_' || alike.first, 'since_' || t._id)) FROM unnest(alike.timers) AS t);
        blocks := concat(blocks, due._reading_source(alike.timers, alike.h), due._following_source(alike.timers, alike.h));
    END LOOP;

    IF working IS NULL THEN
        RETURN format(E'\nBEGIN%s\n    RETURN NULL;\nEND\n', broken);
    END IF;
    RETURN format($sql$
DECLARE
    old_key text; old_since timestamptz; since timestamptz; reason text;
    leaving integer[]; left_key text; left_reason text;
    %s
    unused boolean; -- An assignment costs a fraction of PERFORM.
BEGIN%s%s%s
    IF leaving IS NOT NULL THEN
        unused := due._disarm(leaving, ARRAY[left_key], left_reason);
    END IF;
    IF coalesce(%s) IS NOT NULL THEN
        %s;
    END IF;
    RETURN NULL;
END
$sql$, due._for_each_timer(working, 'key_%1$s text; since_%1$s timestamptz;'), broken, due._shortcut_source(target, columns), blocks,
        due._for_each_timer(working, 'since_%s', ', '), due._arm_statement('timer', 'VALUES ' || array_to_string(tasks, ', ')));
END $$;

-- Tells a row that moved to another partition from one that was deleted. It reads the table, which
-- may run its owner's code, so unlike the main function it has only the rights of the writer.
-- It takes the key's operator without the cast, which would rule out the index once the column's type changed.
CREATE FUNCTION due._probe_source(target text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format($sql$
BEGIN
    PERFORM set_config('due.key_remains', EXISTS (SELECT FROM %s AS remaining WHERE %s)::text, true);
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    PERFORM set_config('due.key_remains', 'false', true);
    RETURN NULL;
END
$sql$, to_regclass(target), coalesce(
        (SELECT concat_ws(' ', due._field('remaining.', name), substring(equals FROM '^.* (OPERATOR[(].*)$'), due._field('old.', name))
         FROM (SELECT h FROM due._timers_on(target), due._timer_flaw(t, h) WHERE flaw IS NULL LIMIT 1) AS working, due._target_key(h)),
        'false')) -- With every timer broken there is no key, and nobody reads the answer.
$$;

-- functions/timer_tasks.sql

-- Arming, moving and withdrawing tasks as rows are written. All this runs in the application's
-- transaction, and must not fail it.

CREATE FUNCTION due._miss(timer_id integer, why text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO due._misses (timer, reason) SELECT timer_id, due._one_line(why)
    WHERE NOT EXISTS (SELECT FROM due._misses WHERE timer = timer_id);
END $$;

CREATE FUNCTION due._miss_long_key(timer integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM due._miss(timer, 'a key is longer than 512 bytes');
    RETURN false;
END $$;

-- SQL that adds a task for each row of a query over due._task_source, if the row has a "since".
CREATE FUNCTION due._arm_statement(origin text, query text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format($sql$INSERT INTO due.tasks (handler, key, run_at, _origin, _timer, _since)
        SELECT handler, key, run_at, %L, _timer, _since FROM (%s) AS armed (_timer, handler, key, _since, run_at)
        WHERE _since IS NOT NULL AND (octet_length(key) <= 512 OR due._miss_long_key(_timer))$sql$, origin, query)
$$;

-- True if touching a task that someone else has touched can raise. Only then is a subtransaction worth its price.
CREATE FUNCTION due._may_collide() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT current_setting('transaction_isolation') <> 'read committed' OR current_setting('lock_timeout') <> '0'
$$;

-- Null keys are all keys, and a null task is all of theirs. The handler is no guide, since a fallback may have taken a task over.
CREATE FUNCTION due._delete_timer_tasks(timers integer[], keys text[], why text, task bigint DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- This runs with the owner's rights, under which the writer's own due.settling would pass.
    why := set_config('due.withdrawal', why, true) || set_config('due.settling', '', true);
    IF keys IS NULL THEN
        DELETE FROM due.tasks WHERE _timer = ANY (timers);
    ELSE
        DELETE FROM due.tasks WHERE key = ANY (keys COLLATE "C") AND _timer = ANY (timers) AND (task IS NULL OR id = task);
    END IF;
    why := set_config('due.withdrawal', '', true);
    RETURN FOUND;
END $$;

CREATE FUNCTION due._disarm(timers integer[], keys text[], why text, task bigint DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT due._may_collide() THEN
        RETURN due._delete_timer_tasks(timers, keys, why, task);
    ELSIF keys IS NULL THEN
        -- TRUNCATE also takes the rows that its snapshot cannot see.
        PERFORM due._recall(timers, keys, why);
    END IF;
    BEGIN
        RETURN due._delete_timer_tasks(timers, keys, why, task);
    EXCEPTION WHEN serialization_failure OR lock_not_available OR deadlock_detected THEN
        PERFORM due._recall(timers, keys, why);
        RETURN true;
    END;
END $$;

-- The task that stands for the row as it was. Where rows share a key, a task that came to it later is
-- more likely another's, and surely so if this transaction put it there before it wrote the row.
CREATE FUNCTION due._task_before(w due._write) RETURNS due.tasks
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT t FROM due.tasks t
            WHERE key = CASE WHEN w.old_since IS NULL THEN w.key ELSE w.old_key END AND _timer = w.timer
              AND (NOT w.by_column OR _since = coalesce(w.old_since, _since)) AND NOT due._is_recalled(_timer, key, id)
              AND NOT (w.untouched AND age(xmin) <= 0 AND coalesce(_renewed_at, created_at) >= now())
            ORDER BY coalesce(_renewed_at, created_at), id LIMIT 1);
END $$;

-- A new deadline starts afresh. A new key alone changes nothing else.
CREATE FUNCTION due._update_timer_task(task bigint, w due._write) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    unused text := set_config('due.settling', '', true); -- see due._delete_timer_tasks
BEGIN
    IF w.since = w.old_since THEN
        UPDATE due.tasks SET key = w.key WHERE id = task;
    ELSE
        UPDATE due.tasks SET key = w.key, handler = w.handler, run_at = due._deadline(w.since, w.delay, w.timezone), _since = w.since,
                             attempt = 0, last_error = NULL, _errors = NULL, _origin = 'timer', _renewed_at = clock_timestamp(),
                             _set_for = NULL, _daemon = NULL, _claim = NULL
        WHERE id = task;
    END IF;
    RETURN FOUND;
END $$;

-- Recalls a task that cannot be moved, and returns the "since" of the one that is to replace it.
CREATE FUNCTION due._give_up(task due.tasks, w due._write) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM due._recall(ARRAY[w.timer], ARRAY[task.key], 'another task has taken its place');
    RETURN CASE WHEN w.since = w.old_since THEN task._since ELSE w.since END;
END $$;

-- Moves the row's task, if it has one. Returns the "since" of a task that is still to be added, or null.
CREATE FUNCTION due._move(w due._write) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    task  due.tasks;
    moved boolean;
BEGIN
    IF w.since = w.old_since AND w.key = w.old_key THEN
        RETURN NULL;
    ELSIF octet_length(w.key) > 512 THEN
        PERFORM due._disarm(ARRAY[w.timer], ARRAY[w.old_key], 'a key is longer than 512 bytes') WHERE w.old_since IS NOT NULL;
        RETURN w.since; -- for due._arm_statement to report
    END IF;

    task := due._task_before(w);
    IF task.id IS NULL THEN
        NULL;
    ELSIF task.key <> w.key AND due._is_recalled(w.timer, w.key, task.id) THEN
        RETURN due._give_up(task, w); -- The recall of that key's last task would take this one too.
    ELSIF NOT due._may_collide() THEN
        moved := due._update_timer_task(task.id, w);
    ELSE
        BEGIN
            moved := due._update_timer_task(task.id, w);
        EXCEPTION WHEN serialization_failure OR lock_not_available OR deadlock_detected THEN
            RETURN due._give_up(task, w);
        END;
    END IF;
    RETURN CASE WHEN moved IS NOT TRUE THEN nullif(w.since, w.old_since) END;
END $$;

-- A row that moves to another partition fires DELETE and then INSERT. This holds the first back, in a
-- setting, and joins it to the second, so that the row keeps its deadline. Returns the old "since" to go by.
CREATE FUNCTION due._join_move(timer integer, operation text, key text, old_since timestamptz) RETURNS timestamptz
LANGUAGE plpgsql SET datestyle = iso AS $$
DECLARE
    held text[] := nullif(current_setting('due.moving_' || timer, true), '');
BEGIN
    IF operation = 'DELETE' AND old_since IS NOT NULL AND current_setting('due.key_remains', true) = 'true' THEN
        PERFORM set_config('due.moving_' || timer, ARRAY[key, old_since::text]::text, true);
        RETURN NULL;
    ELSIF operation = 'INSERT' AND held IS NOT NULL THEN
        PERFORM set_config('due.moving_' || timer, '', true);
        RETURN CASE WHEN held[1] = key THEN held[2] END;
    END IF;
    RETURN old_since;
END $$;

-- functions/timer_terms.sql

-- How a timer reads a row: its key, and the moment that its deadline counts from.

-- A column's value as a moment. One too late to add a delay to is no deadline, like infinity.
CREATE FUNCTION due._moment(value timestamptz, zone text) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN value < '200000-01-01 00:00+00' THEN greatest(value, '0001-01-02 00:00+00') END
$$;

CREATE FUNCTION due._moment(value timestamp, zone text) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN value < '200000-01-01' THEN greatest(value, '0001-01-02') AT TIME ZONE zone END
$$;

CREATE FUNCTION due._moment(value date, zone text) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN value < '200000-01-01' THEN due._moment(value::timestamp, zone) END
$$;

-- Days and months count on the timer's calendar, never on that of the session that wrote the row.
-- With a constant delay, the planner keeps one branch. Months are tested apart, since '1 month -30 days' equals '0'.
CREATE FUNCTION due._deadline(since timestamptz, delay interval, zone text) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT greatest('0001-01-02 00:00+00', CASE
        WHEN date_trunc('month', delay) = '0' AND date_trunc('day', delay) = '0' THEN since + delay
        ELSE (since AT TIME ZONE coalesce(zone, 'UTC') + date_trunc('day', delay)) AT TIME ZONE coalesce(zone, 'UTC')
             + (delay - date_trunc('day', delay)) END)
$$;

-- Always in quotes: quote_ident does not know PL/pgSQL's own keywords, such as loop.
CREATE FUNCTION due._field(prefix text, name text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT prefix || '"' || replace(name, '"', '""') || '"'
$$;

-- SQL for a value as text, the same for equal values. The trigger runs with the rights of the schema's
-- owner, and a cast or an operator could be the table owner's code. concat runs only the output function.
CREATE FUNCTION due._as_text(value text, type text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format(CASE WHEN type = 'bpchar' THEN 'pg_catalog.rtrim(pg_catalog.concat(%s))'
                       WHEN type = 'numeric' THEN $sql$pg_catalog.regexp_replace(pg_catalog.concat(%s), '[.]0+$|(?<=[.][0-9]*)0+$', '')$sql$
                       ELSE 'pg_catalog.concat(%s)' END, value)
$$;

-- Refuses a type whose text depends on the session's settings, or whose input may run anyone's code.
CREATE FUNCTION due._plain_type(h due.handlers, column_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    type text := due._column_type(h, column_name);
BEGIN
    IF (SELECT typcategory NOT IN ('B', 'E', 'S') AND typname NOT IN ('int2', 'int4', 'int8', 'numeric', 'uuid')
        FROM pg_catalog.pg_type WHERE oid = type::regtype) THEN
        RAISE datatype_mismatch USING MESSAGE = format(
            'column "%s" is of type %s; a timer needs a key and a status that are text, enum, integer, numeric, uuid or boolean', column_name, type);
    END IF;
    RETURN type;
END $$;

-- SQL for the test that a row is in one of the handler's statuses, by their text.
CREATE FUNCTION due._listed_test(h due.handlers, status text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    type   text := due._plain_type(h, h.status_column);
    folded text := CASE WHEN type ~ E'\\mcitext$' THEN 'pg_catalog.lower(%s)' ELSE '%s' END;
    listed text[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT %s FROM unnest(%L::%s[]) AS status)',
                   format(folded, due._as_text('status', type)), h.when_status, type) INTO listed;
    RETURN format('%s IS NOT NULL AND %s = ANY (%L::text[])', status, format(folded, due._as_text(status, type)), listed);
END $$;

-- SQL over the columns of a row whose name, with its dot, is "prefix". Raises if the timer does
-- not fit its table. "fits", if there is one, must hold before "since" is evaluated with the owner's rights.
CREATE FUNCTION due._timer_terms(t due.timers, h due.handlers, prefix text,
                                 OUT key_column text, OUT key text, OUT since text, OUT reason text, OUT fits text, OUT columns text[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    status text := due._field(prefix, h.status_column);
    moment text := due._field(prefix, t.since_column);
    listed text := 'true';
    type   text;
    unseen text;
BEGIN
    key_column := (due._target_key(h)).name;
    key := due._as_text(due._field(prefix, key_column), due._plain_type(h, key_column));
    columns := array_remove(ARRAY[key_column, t.since_column], NULL);
    IF h.when_status IS NOT NULL THEN
        listed := due._listed_test(h, status);
        columns := columns || h.status_column;
    END IF;
    SELECT attname INTO unseen FROM pg_attribute
    WHERE attrelid = to_regclass(h._target) AND attname = ANY (columns::name[]) AND attgenerated = 'v';
    IF FOUND THEN
        RAISE wrong_object_type USING MESSAGE =
            format('column "%s" is a virtual generated column, which a trigger cannot read; make it STORED', unseen);
    END IF;

    since := 'pg_catalog.now()';
    IF t.since_column IS NOT NULL THEN
        type := due._column_type(h, t.since_column);
        IF type::regtype <> ALL ('{timestamptz,timestamp,date}'::regtype[]) THEN
            RAISE datatype_mismatch USING MESSAGE =
                format('since_column "%s" is of type %s; give a column of type timestamptz, timestamp or date', t.since_column, type);
        ELSIF type::regtype <> 'timestamptz'::regtype AND t.timezone IS NULL THEN
            RAISE datatype_mismatch USING MESSAGE =
                format('since_column "%s" is of type %s; set timezone to the zone that it is written in, such as UTC', t.since_column, type);
        END IF;
        since := format('due._moment(%s, %L::text)', moment, t.timezone);
        -- coalesce takes a domain down to its base type.
        fits := format('pg_typeof(coalesce(%s, NULL)) = ANY (%L::regtype[])', moment,
                       CASE WHEN t.timezone IS NULL THEN '{timestamptz}' ELSE '{timestamptz,timestamp,date}' END);
    END IF;

    since := format('CASE WHEN %s IS NOT NULL AND %s THEN %s END', due._field(prefix, key_column), listed, since);
    reason := format('CASE WHEN %s IS NULL THEN %L WHEN %s THEN %L ELSE %s END',
                     due._field(prefix, key_column), key_column || ' is null',
                     CASE WHEN t.since_column IS NULL THEN 'false' ELSE listed END, t.since_column || ' holds no deadline',
                     CASE WHEN h.when_status IS NULL THEN 'NULL' ELSE format(
                         $sql$'status is ' || CASE WHEN %1$s IS NULL THEN 'null' ELSE quote_literal(concat(%1$s)) END$sql$, status) END);
END $$;

-- SQL for a due._write, from SQL for its last five fields.
CREATE FUNCTION due._write_source(t due.timers, old_key text, old_since text, key text, since text, untouched text) RETURNS text
LANGUAGE sql STABLE SET intervalstyle = iso_8601 AS $$
    SELECT format('ROW(%s, %L, %L, %L, %L, %s, %s, %s, %s, %s)::due._write',
                  t._id, t.handler, t.delay, t.timezone, t.since_column IS NOT NULL, old_key, old_since, key, since, untouched)
$$;

-- SQL for the columns that due._arm_statement takes.
CREATE FUNCTION due._task_source(t due.timers, key text, since text) RETURNS text
LANGUAGE sql STABLE SET intervalstyle = iso_8601 AS $$
    SELECT format('%s, %L::text, %s, %s, due._deadline(%4$s, %L, %L)', t._id, t.handler, key, since, t.delay, t.timezone)
$$;

-- Why this timer cannot follow its table, and the SQLSTATE of that; nulls if it can.
CREATE FUNCTION due._timer_flaw(t due.timers, h due.handlers, OUT flaw text, OUT state text)
LANGUAGE plpgsql AS $$
BEGIN
    IF h._target IS NULL THEN
        flaw := format('kind %s has no target for a timer to follow; use kind remind or cancel', h.kind);
    ELSIF EXISTS (SELECT FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class ON oid = inhparent
                  WHERE inhparent = to_regclass(h._target) AND relkind = 'r') THEN
        flaw := format('tables inherit from %s, and its triggers do not see their rows; use partitions', h.target);
    ELSE
        PERFORM due._timer_terms(t, h, '');
    END IF;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    flaw := SQLERRM;
    state := SQLSTATE;
END $$;

-- True if two rows may share a key for a while.
CREATE FUNCTION due._key_is_deferrable(h due.handlers) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT bool_or(NOT indimmediate)
    FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
    WHERE indrelid = to_regclass(h._target) AND attname = (due._target_key(h)).name::name
$$;

-- functions/timer_triggers.sql

-- Putting the triggers on the application's tables, and taking them off.

-- Of the function, and of the triggers, where the underscore puts it before the application's own.
CREATE FUNCTION due._trigger_name(target text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT '_due_timers_' || left(encode(sha256(convert_to(target, 'UTF8')), 'hex'), 12)
$$;

CREATE FUNCTION due._timers_on(target text) RETURNS TABLE (t due.timers, h due.handlers)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT timer, handler_row FROM due.timers timer JOIN due.handlers handler_row ON handler_row.name = timer.handler
                 WHERE handler_row._target = _timers_on.target ORDER BY timer._id;
END $$;

CREATE FUNCTION due._is_partitioned(target text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = to_regclass(target) AND relkind = 'p');
END $$;

-- Writes a table's functions, and lets "definer" attach them. So may the owner of a partitioned
-- table, whose CREATE TABLE ... PARTITION OF copies the triggers.
CREATE FUNCTION due._write_trigger_functions(target text, definer name) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name   text := due._trigger_name(target);
    owner  regrole := (SELECT relowner FROM pg_class WHERE oid = to_regclass(target) AND relkind = 'p');
    made   record;
BEGIN
    FOR made IN
        SELECT name AS name, 'SECURITY DEFINER' AS options, due._trigger_source(target) AS body
        UNION ALL
        SELECT name || '_probe', 'SET enable_seqscan = off SET jit = off', due._probe_source(target) WHERE owner IS NOT NULL
    LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION due.%I() RETURNS trigger LANGUAGE plpgsql %s '
                       'SET search_path = pg_catalog, pg_temp AS %L', made.name, made.options, made.body);
        EXECUTE format('REVOKE ALL ON FUNCTION due.%I FROM PUBLIC', made.name);
        EXECUTE format('GRANT EXECUTE ON FUNCTION due.%I TO %s', made.name, concat_ws(', ', quote_ident(definer), owner));
    END LOOP;
END $$;

-- Drops the functions, and with them the triggers, of tables that no longer have a timer.
CREATE FUNCTION due._drop_idle_triggers() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    idle regprocedure;
BEGIN
    FOR idle IN
        SELECT oid FROM pg_proc WHERE pronamespace = 'due'::regnamespace AND proname LIKE E'\\_due\\_timers\\_%' AND NOT EXISTS (
            SELECT FROM due.timers JOIN due.handlers ON name = handler WHERE starts_with(proname, due._trigger_name(_target)))
    LOOP
        EXECUTE format('DROP FUNCTION %s CASCADE', idle);
    END LOOP;
END $$;

CREATE FUNCTION due._was_installed(timer integer, target text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_catalog.pg_proc
                   WHERE proname = due._trigger_name(target)::name AND strpos(prosrc, format('due._miss(%s,', timer)) > 0)
$$;

-- missing, disabled, outdated or current.
CREATE FUNCTION due._trigger_state(target text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name     text := due._trigger_name(target);
    attached record;
BEGIN
    SELECT count(*) AS triggers, bool_and(tgenabled IN ('O', 'A')) AS enabled, min(prosrc) FILTER (WHERE tgname = name::name) AS body,
           min(prosrc) FILTER (WHERE tgname = ('_' || name)::name) AS probe,
           bool_and(relkind = 'r' OR has_function_privilege(relowner, tgfoid, 'EXECUTE')) AS granted
    INTO attached
    FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc p ON p.oid = tgfoid JOIN pg_catalog.pg_class c ON c.oid = tgrelid
    WHERE tgrelid = to_regclass(target)
      AND tgname IN (name::name, (name || '_insert')::name, (name || '_truncate')::name, ('_' || name)::name);
    RETURN CASE WHEN attached.triggers < 3 + due._is_partitioned(target)::integer THEN 'missing'
                WHEN NOT attached.enabled THEN 'disabled'
                WHEN NOT attached.granted OR attached.body <> due._trigger_source(target)
                  OR attached.probe IS NOT NULL AND attached.probe <> due._probe_source(target) THEN 'outdated'
                ELSE 'current' END;
END $$;

-- With the caller's rights. Its lock also waits out the writers that still run the old function.
-- "unwatched" are the timers that should have had a working trigger until now, and had none.
-- A cancel sets due.cancelling to spare its own rows the trigger; see due._with_timers.
CREATE FUNCTION due._attach_triggers(target text, unwatched integer[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name   text := due._trigger_name(target);
    rel    regclass := to_regclass(target);
    spared text := $sql$WHEN (current_setting('due.cancelling', true) IS DISTINCT FROM pg_trigger_depth()::text)$sql$;
BEGIN
    IF NOT has_table_privilege(rel, 'TRIGGER') THEN
        RAISE insufficient_privilege USING MESSAGE =
            format('a timer puts a trigger on its table; first run GRANT TRIGGER ON %s TO %I', rel, current_user);
    END IF;
    PERFORM due._write_trigger_functions(target, current_user);
    -- Each statement parses a WHEN anew, and a cancel inserts only by moving a row to another partition.
    EXECUTE format($sql$
        CREATE OR REPLACE TRIGGER %1$I AFTER UPDATE OR DELETE ON %2$s FOR EACH ROW %3$s EXECUTE FUNCTION due.%1$I();
        CREATE OR REPLACE TRIGGER %4$I AFTER INSERT ON %2$s FOR EACH ROW %5$s EXECUTE FUNCTION due.%1$I();
        CREATE OR REPLACE TRIGGER %6$I AFTER TRUNCATE ON %2$s EXECUTE FUNCTION due.%1$I()
        $sql$, name, rel, spared, name || '_insert', CASE WHEN due._is_partitioned(target) THEN spared END, name || '_truncate');
    IF due._is_partitioned(target) THEN
        EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER DELETE ON %s FOR EACH ROW %s EXECUTE FUNCTION due.%I()',
                       '_' || name, rel, spared, name || '_probe');
    END IF;

    IF EXISTS (SELECT FROM (SELECT rel UNION SELECT relid FROM pg_partition_tree(rel)) AS parts (part) WHERE pg_relation_size(part) > 0) THEN
        PERFORM due._miss(timer, 'its trigger was missing or disabled') FROM unnest(unwatched) AS timer;
    ELSE
        -- The keys of a dropped table's rows may come again in the one that took its place.
        PERFORM due._recall(unwatched, NULL, 'the table was replaced');
    END IF;
END $$;

-- Brings a table's triggers up to date. The application queues behind a lock that is being waited
-- for, so each try is short.
CREATE FUNCTION due._install_timers(target text) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
DECLARE
    state text;
BEGIN
    FOR try IN 1 .. 40 LOOP
        BEGIN
            PERFORM due._drop_idle_triggers();
            state := (SELECT due._trigger_state(target) FROM due._timers_on(target) LIMIT 1);
            IF state = 'missing' AND to_regclass(target) IS NULL THEN
                -- A table that was renamed still runs the function, and may get its name back.
                PERFORM due._write_trigger_functions(target, current_user);
            ELSIF state <> 'current' THEN
                PERFORM due._attach_triggers(target, ARRAY(
                    SELECT (t)._id FROM due._timers_on(target) WHERE state <> 'outdated' AND due._was_installed((t)._id, target)));
            END IF;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    RAISE lock_not_available USING MESSAGE =
        format('an open transaction has kept %s locked for 10 seconds; change its timers when that has ended', target);
END $$;

-- functions/timers.sql

-- Defining, changing and deleting timers, and keeping them in step with their handlers.

CREATE FUNCTION due._timer_label(t due.timers) RETURNS text
LANGUAGE sql STABLE SET intervalstyle = postgres AS $$
    SELECT format('timer at %s', t.delay)
$$;

-- Definitions take turns, since several timers make up one trigger function.
CREATE FUNCTION due._lock_timers() RETURNS void
LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(due._lock_id('timers', ''))
$$;

CREATE FUNCTION due._define_timer() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM due._handler(new.handler);
    new.since_column := nullif(btrim(new.since_column), '');
    new.timezone := due._zone(nullif(btrim(new.timezone), ''));
    PERFORM due._refuse('handler', new.handler, CASE
        WHEN (new.delay BETWEEN '-100 years' AND '100 years') IS NOT TRUE
          OR date_trunc('day', new.delay) NOT BETWEEN '-100 years' AND '100 years'
          OR date_trunc('month', new.delay) NOT BETWEEN '-100 years' AND '100 years' THEN
            format('delay is %L; give an interval within 100 years, such as ''30 minutes''', new.delay)
        WHEN new.delay < '0' AND new.since_column IS NULL THEN
            format('delay is %L; only a timer with a since_column can be due before the moment it counts from', new.delay) END);
    RETURN new;
END $$;

CREATE TRIGGER define BEFORE INSERT OR UPDATE OF handler, delay, since_column, timezone ON due.timers
    FOR EACH ROW EXECUTE FUNCTION due._define_timer();

CREATE FUNCTION due._refuse_unfit_timer(t due.timers, h due.handlers) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM due._refuse('handler', h.name, due._timer_label(t) || ': ' || (due._timer_flaw(t, h)).flaw);
    IF h.kind = 'cancel' AND (SELECT count(*) FROM due.timers WHERE handler = h.name) > 1 THEN
        PERFORM due._refuse('handler', h.name, format(
            'a cancel handler may have only one timer; change it with UPDATE due.timers SET delay = ... WHERE handler = %L', h.name));
    END IF;
    PERFORM due._refuse('handler', h.name, due._trigger_owner_flaw(h._target));
END $$;

CREATE FUNCTION due._trigger_owner_flaw(target text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('the trigger runs as the owner of due; first run GRANT USAGE ON SCHEMA %s TO %s', relnamespace::regnamespace, proowner::regrole)
    FROM pg_catalog.pg_class c, pg_catalog.pg_proc p
    WHERE c.oid = to_regclass(target) AND p.oid = 'due._write_trigger_functions'::regproc
      AND NOT has_schema_privilege(proowner, relnamespace, 'USAGE')
$$;

CREATE FUNCTION due._apply_timer() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    h due.handlers := due._handler(new.handler);
BEGIN
    PERFORM due._lock_timers();
    PERFORM due._refuse_unfit_timer(new, h);
    PERFORM due._install_timers(h._target);

    IF new.handler <> old.handler THEN
        PERFORM due._install_timers(_target) FROM due.handlers WHERE name = old.handler;
        PERFORM due._delete_timer_tasks(ARRAY[new._id], NULL, 'its timer was given to another handler');
        PERFORM due._show_timer_problem(old.handler);
    ELSIF TG_OP = 'UPDATE' AND (new.delay::text, new.since_column, new.timezone) IS DISTINCT FROM (old.delay::text, old.since_column, old.timezone) THEN
        IF (new.since_column, new.timezone) IS DISTINCT FROM (old.since_column, old.timezone) AND new.since_column IS NOT NULL THEN
            PERFORM due._realign(new, h);
        ELSIF old.since_column IS NOT NULL AND new.since_column IS NULL THEN
            -- The task was made when its row came under the timer.
            UPDATE due.tasks SET _since = created_at WHERE _timer = new._id;
        END IF;
        UPDATE due.tasks SET run_at = due._deadline(_since, new.delay, new.timezone)
        WHERE _timer = new._id AND handler = new.handler AND _daemon IS NULL
          AND coalesce(_set_for, run_at) <> due._deadline(_since, new.delay, new.timezone);
    END IF;
    PERFORM due._examine_timers(h._target, false);
    RETURN NULL;
END $$;

CREATE TRIGGER apply AFTER INSERT OR UPDATE OF handler, delay, since_column, timezone ON due.timers
    FOR EACH ROW EXECUTE FUNCTION due._apply_timer();

CREATE FUNCTION due._remove_timer() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target text;
BEGIN
    PERFORM due._lock_timers();
    -- The handler may be gone too, so the table is the one whose function still names this timer.
    SELECT _target INTO target FROM due.timers JOIN due.handlers ON name = handler WHERE due._was_installed(old._id, _target) LIMIT 1;
    PERFORM due._install_timers(target);
    PERFORM due._delete_timer_tasks(ARRAY[old._id], NULL, 'its timer was deleted');
    DELETE FROM due._misses WHERE timer = old._id;
    PERFORM due._show_timer_problem(old.handler);
    RETURN NULL;
END $$;

CREATE TRIGGER remove AFTER DELETE ON due.timers
    FOR EACH ROW EXECUTE FUNCTION due._remove_timer();

CREATE FUNCTION due._remove_all_timers() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM due.timers;
    RETURN NULL;
END $$;

CREATE TRIGGER remove_all BEFORE TRUNCATE ON due.timers
    FOR EACH STATEMENT EXECUTE FUNCTION due._remove_all_timers();

-- True if the handler's keys now name other rows. Following a rename is no such change.
CREATE FUNCTION due._keys_changed(was due.handlers, h due.handlers) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN was._target = h._target THEN due._is_another_key(was, h._key_name, h._key_number)
                ELSE to_regclass(was._target) IS NOT NULL END
$$;

CREATE FUNCTION due._follow_handler() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    timers integer[] := ARRAY(SELECT _id FROM due.timers WHERE handler = new.name);
BEGIN
    IF timers = '{}' THEN
        RETURN NULL;
    END IF;
    PERFORM due._lock_timers();
    PERFORM due._refuse_unfit_timer(t, new) FROM due.timers t WHERE handler = new.name;
    PERFORM due._install_timers(target) FROM (SELECT old._target UNION SELECT new._target) AS touched (target);
    IF due._keys_changed(old, new) THEN
        PERFORM due._delete_timer_tasks(timers, NULL, 'its handler has another target or key_column');
    END IF;
    IF due._keys_changed(old, new) OR (new.when_status <@ old.when_status OR old.when_status IS NULL) IS NOT TRUE THEN
        RAISE NOTICE 'handler "%": rows that only now come under its timers have no task', new.name
            USING HINT = 'due.backfill arms them.';
    END IF;
    PERFORM due._examine_timers(new._target, false);
    RETURN NULL;
END $$;

CREATE TRIGGER follow_with_timers AFTER UPDATE ON due.handlers FOR EACH ROW
    WHEN ((new.kind, new._target, new.key_column, new.status_column, new.when_status)
          IS DISTINCT FROM (old.kind, old._target, old.key_column, old.status_column, old.when_status))
    EXECUTE FUNCTION due._follow_handler();

-- functions/topics.sql

-- Topics: publishing, and the rules for subscriptions.

CREATE FUNCTION due.publish(topic text, key anycompatible DEFAULT NULL::text, payload jsonb DEFAULT '{}',
                            idempotency_key text DEFAULT NULL)
RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    -- The cast runs with the caller's rights, since a type of the caller's may bring its own.
    RETURN due._publish(topic, key::pg_catalog.text, payload, idempotency_key);
END $$;

COMMENT ON FUNCTION due.publish IS 'Adds one task for each handler that subscribes to the topic, and returns how many.';

CREATE FUNCTION due._publish(name text, key text, payload jsonb, idempotency_key text) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added integer;
BEGIN
    name := btrim(name);
    IF name IS NULL OR name = '' OR name LIKE 'due.%' THEN
        PERFORM due._refuse('topic', name, 'give a name that does not start with "due.", which is kept for outcomes');
    END IF;
    INSERT INTO due.tasks (handler, key, run_at, payload, idempotency_key, cause)
    SELECT s.handler, _publish.key, now() + s.delay, coalesce(_publish.payload, '{}'), _publish.idempotency_key,
           jsonb_build_object('topic', s.topic, 'task_id', NULL, 'outcome', NULL, 'detail', NULL, 'result', NULL)
    FROM due.subscriptions s WHERE s.topic = name COLLATE "C" ORDER BY s.handler;
    GET DIAGNOSTICS added = ROW_COUNT;
    RETURN added;
END $$;

-- Refuses if a task of this handler could lead, by outcomes and fallbacks, to another of the same.
CREATE FUNCTION due._refuse_loop(start text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    reached text[] := '{}';
    paths   text[] := ARRAY[start];
    front   text[] := ARRAY[start];
BEGIN
    -- Two transactions could each add half of a loop. The second waits here, and fails if its snapshot is too old to see the first.
    UPDATE due.settings SET retention = retention WHERE _only_row;
    WHILE front IS NOT NULL LOOP
        SELECT array_agg(next), array_agg(path) INTO front, paths FROM (
            SELECT DISTINCT ON (next) next, path || ' -> ' || next AS path
            FROM unnest(front, paths) AS step (name, path), LATERAL (
                SELECT handler FROM due.subscriptions WHERE topic = ANY (due._outcome_topics(step.name))
                UNION SELECT fallback FROM due.handlers h WHERE h.name = step.name COLLATE "C" AND fallback IS NOT NULL) AS edge (next)
            WHERE next <> ALL (reached)) AS steps;
        PERFORM due._refuse('handler', start, 'this would close the loop ' || paths[array_position(front, start)]
                                              || '; for recurring work use due.schedules');
        reached := reached || front;
    END LOOP;
END $$;

CREATE FUNCTION due._define_subscription() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known text[];
BEGIN
    new.topic := btrim(new.topic);
    PERFORM due._handler(new.handler);
    IF new.topic LIKE 'due.%' AND new.topic <> 'due.dead'
       AND NOT EXISTS (SELECT FROM due.handlers WHERE name = substring(new.topic FROM E'^due\\.(.*)\\.[a-z]+$')
                                                  AND new.topic = ANY (due._outcome_topics(name))) THEN
        known := ARRAY(SELECT unnest(due._outcome_topics(name)) FROM due.handlers) || 'due.dead'::text;
        PERFORM due._refuse('topic', new.topic, 'this is not due.<handler>.<outcome> or due.dead' || due._did_you_mean(new.topic, known));
    END IF;
    PERFORM due._refuse('topic', new.topic, CASE
        WHEN octet_length(new.topic) NOT BETWEEN 1 AND 512 THEN 'give a name of 1 to 512 bytes'
        WHEN new.delay NOT BETWEEN '0' AND '100 years' THEN format('delay is %s; give 0 to 100 years', new.delay) END);
    RETURN new;
END $$;

CREATE FUNCTION due._check_subscription() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM due._refuse_loop(new.handler);
    RETURN NULL;
END $$;

CREATE FUNCTION due._rename_outcome_topics() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE due.subscriptions SET topic = (due._outcome_topics(new.name))[array_position(due._outcome_topics(old.name), topic)]
    WHERE topic = ANY (due._outcome_topics(old.name));
    RETURN NULL;
END $$;

CREATE TRIGGER rename_topics AFTER UPDATE OF name ON due.handlers
    FOR EACH ROW WHEN (new.name <> old.name) EXECUTE FUNCTION due._rename_outcome_topics();
CREATE TRIGGER define BEFORE INSERT OR UPDATE ON due.subscriptions
    FOR EACH ROW EXECUTE FUNCTION due._define_subscription();
CREATE TRIGGER refuse_loop AFTER INSERT OR UPDATE ON due.subscriptions
    FOR EACH ROW WHEN (new.topic LIKE 'due.%') EXECUTE FUNCTION due._check_subscription();

-- functions/upkeep.sql

-- Housekeeping that any daemon may do at any time.

-- The daemon calls this about once a second.
CREATE FUNCTION due._upkeep() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
BEGIN
    PERFORM due._release_stranded();
    PERFORM due._tend_timers();
    PERFORM due._show_problems();
END $$;

-- Deletes one portion of what has outlived its use, and says whether there may be more.
CREATE FUNCTION due._prune() RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    portion constant integer := 5000;
    cutoff  timestamptz := now() - (SELECT retention FROM due.settings);
    old     bigint;
    lapsed  bigint;
BEGIN
    DELETE FROM due.history WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM due.history WHERE outcome <> 'dead' AND finished_at < cutoff
        ORDER BY finished_at LIMIT portion FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS old = ROW_COUNT;

    DELETE FROM due._idempotency WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM due._idempotency WHERE lapses_at < now()
        ORDER BY lapses_at LIMIT portion FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS lapsed = ROW_COUNT;
    RETURN portion IN (old, lapsed);
END $$;

-- A task can commit just after its handler was deleted. It ends dead, where it can be seen and replayed.
CREATE FUNCTION due._bury_orphans(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    h due.handlers;
BEGIN
    h.name := name;
    h.record_done := true;
    h.idempotency_window := '0';
    PERFORM due._settle(h, ARRAY(
        SELECT ROW(ctid, id, run_at, attempt, key, 'dead', 'its handler was deleted', NULL, NULL)::due._run
        FROM due.tasks
        WHERE handler = h.name AND _daemon IS NULL AND _held IS NULL
          AND NOT EXISTS (SELECT FROM due.handlers known WHERE known.name = h.name)
        LIMIT 5000 FOR UPDATE SKIP LOCKED), true);
END $$;

CREATE FUNCTION due._keep_one_settings_row() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE restrict_violation USING MESSAGE = 'due.settings must keep its one row; change it with UPDATE';
END $$;

CREATE TRIGGER keep_one_row BEFORE DELETE OR TRUNCATE ON due.settings
    FOR EACH STATEMENT EXECUTE FUNCTION due._keep_one_settings_row();

-- functions/zones.sql

-- The IANA name of a time zone, given in any letter case, or an error with the nearest name.
-- The setting looks up one name, where pg_timezone_names reads every zone's file.
CREATE FUNCTION due._zone(name text) RETURNS text
LANGUAGE plpgsql STRICT SET timezone = 'UTC' AS $$
DECLARE
    not_zones constant text := '^(posix|right/|localtime$|Factory$)';
    zone text;
BEGIN
    BEGIN
        zone := set_config('timezone', replace(btrim(name, E' \t\r\n'), ' ', '_'), true);
    EXCEPTION WHEN invalid_parameter_value THEN
        zone := NULL;
    END;
    -- The setting also takes POSIX rules, in which UTC+8 lies west of Greenwich. They all hold a digit.
    IF zone !~ not_zones AND zone ~ E'^(\\D+|(Etc/)?GMT[+-]?0|Etc/GMT[+-]\\d+|EST5EDT|CST6CDT|MST7MDT|PST8PDT)$' THEN
        -- AT TIME ZONE would read these four as abbreviations, which have no summer time.
        RETURN CASE zone WHEN 'CET' THEN 'Europe/Brussels' WHEN 'MET' THEN 'Europe/Brussels'
                         WHEN 'EET' THEN 'Europe/Athens' WHEN 'WET' THEN 'Europe/Lisbon' ELSE zone END;
    END IF;
    RAISE invalid_parameter_value USING MESSAGE = format('timezone %L is not an IANA name such as Europe/Paris or UTC%s', left(name, 100),
        CASE WHEN name !~ E'\\d' THEN due._did_you_mean(name, ARRAY(
            SELECT z.name FROM pg_timezone_names z WHERE z.name !~ not_zones)) END);
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA due FROM PUBLIC;
-- +goose StatementEnd

-- +goose Down
-- +goose StatementBegin
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    command text;
BEGIN
    FOREACH command IN ARRAY ARRAY(
        SELECT format('DROP VIEW IF EXISTS %s CASCADE', oid::regclass)
        FROM pg_class WHERE relnamespace = 'due'::regnamespace AND relkind = 'v'
        UNION ALL
        SELECT format('DROP ROUTINE IF EXISTS %s CASCADE', oid::regprocedure)
        FROM pg_proc WHERE pronamespace = 'due'::regnamespace
    ) LOOP
        EXECUTE command;
    END LOOP;
END
$$;
-- +goose StatementEnd
