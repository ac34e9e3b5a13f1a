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
