-- Arming, moving and withdrawing tasks as rows are written. All this runs in the application's
-- transaction, and must not fail it.

CREATE FUNCTION due._miss(timer_id integer, why text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO due._misses (timer, reason) SELECT timer_id, due._one_line(why)
    WHERE NOT EXISTS (SELECT FROM due._misses WHERE timer = timer_id);
END $$;

-- True if touching a task that someone else has touched can raise. Only then is a subtransaction worth its price.
CREATE FUNCTION due._may_collide() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT current_setting('transaction_isolation') <> 'read committed' OR current_setting('lock_timeout') <> '0'
$$;

-- Disowns tasks without touching them. The status check skips them, and upkeep withdraws them.
CREATE FUNCTION due._recall(timers integer[], keys text[], why text) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO due._recalls (below, timer, key, reason)
    SELECT nextval('due.tasks_id_seq'), timer, key, why FROM unnest(timers) AS timer, unnest(coalesce(keys, '{NULL}')) AS key
$$;

CREATE FUNCTION due._is_recalled(timer_id integer, task_key text, task bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- The subtraction keeps the planner off the primary key.
    RETURN EXISTS (SELECT FROM due._recalls WHERE key = task_key COLLATE "C" AND timer = timer_id AND below - task > 0)
        OR EXISTS (SELECT FROM due._recalls WHERE key IS NULL AND timer = timer_id AND below - task > 0);
END $$;

-- Null keys are all keys. Tasks are found by key alone, since a fallback may have taken one over.
CREATE FUNCTION due._delete_timer_tasks(timers integer[], keys text[], why text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    why := set_config('due.withdrawal', why, true);
    IF keys IS NULL THEN
        DELETE FROM due.tasks WHERE _timer = ANY (timers);
    ELSE
        DELETE FROM due.tasks WHERE key = ANY (keys COLLATE "C") AND _timer = ANY (timers);
    END IF;
    why := set_config('due.withdrawal', '', true);
    RETURN FOUND;
END $$;

CREATE FUNCTION due._disarm(timers integer[], keys text[], why text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT due._may_collide() THEN
        RETURN due._delete_timer_tasks(timers, keys, why);
    ELSIF keys IS NULL THEN
        -- TRUNCATE also takes the rows that its snapshot cannot see.
        PERFORM due._recall(timers, keys, why);
    END IF;
    BEGIN
        RETURN due._delete_timer_tasks(timers, keys, why);
    EXCEPTION WHEN serialization_failure OR lock_not_available OR deadlock_detected THEN
        PERFORM due._recall(timers, keys, why);
        RETURN true;
    END;
END $$;

-- The task that stands for the row as it was. Where rows swap keys, one that has just moved comes last.
CREATE FUNCTION due._task_before(w due._write) RETURNS due.tasks
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT t FROM due.tasks t
            WHERE key = CASE WHEN w.old_since IS NULL THEN w.key ELSE w.old_key END AND _timer = w.timer
              AND (NOT w.by_column OR _since = coalesce(w.old_since, _since)) AND NOT due._is_recalled(_timer, key, id)
            ORDER BY _renewed_at NULLS FIRST LIMIT 1);
END $$;

-- A new deadline starts afresh. A new key alone changes nothing else.
CREATE FUNCTION due._update_timer_task(task bigint, w due._write) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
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
    task  due.tasks := due._task_before(w);
    moved boolean := false;
BEGIN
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
    RETURN CASE WHEN NOT moved THEN nullif(w.since, w.old_since) END;
END $$;

-- Brings tasks in line with writes. "fresh" says that a row that had no deadline can have no task left over.
CREATE FUNCTION due._follow_writes(writes due._write[], fresh boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    w       due._write;
    arming  due._write[];
    leaving integer[];
    left_as due._write;
    unused  boolean; -- an assignment costs a fraction of PERFORM
BEGIN
    FOREACH w IN ARRAY writes LOOP
        IF w.since IS NOT NULL AND octet_length(w.key) <= 512 THEN
            IF w.old_since IS NOT NULL OR NOT fresh THEN
                CONTINUE WHEN w.since = w.old_since AND w.key = w.old_key;
                w.since := due._move(w);
                CONTINUE WHEN w.since IS NULL;
            END IF;
            arming := array_append(arming, w);
            CONTINUE;
        ELSIF w.since IS NOT NULL THEN
            w.reason := 'a key is longer than 512 bytes';
            PERFORM due._miss(w.timer, w.reason);
        END IF;

        CONTINUE WHEN w.old_since IS NULL OR octet_length(w.old_key) > 512;
        -- A row's timers nearly always leave together, and share one statement.
        IF w.old_key <> left_as.old_key OR w.reason <> left_as.reason THEN
            unused := due._disarm(leaving, ARRAY[left_as.old_key], left_as.reason);
            leaving := NULL;
        END IF;
        leaving := array_append(leaving, w.timer);
        left_as := w;
    END LOOP;

    IF leaving IS NOT NULL THEN
        unused := due._disarm(leaving, ARRAY[left_as.old_key], left_as.reason);
    END IF;
    IF arming IS NOT NULL THEN
        unused := due._arm(arming);
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION due._arm(writes due._write[]) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO due.tasks (handler, key, run_at, _origin, _timer, _since)
    SELECT (w).handler, (w).key, due._deadline((w).since, (w).delay, (w).timezone), 'timer', (w).timer, (w).since
    FROM (SELECT unnest(writes) AS w) AS listed;
    RETURN FOUND;
END $$;

-- A row that moves to another partition fires DELETE and then INSERT. This holds the first back,
-- in a setting, and joins it to the second, so that the row keeps its deadline.
CREATE FUNCTION due._join_moves(writes due._write[], operation text) RETURNS due._write[]
LANGUAGE plpgsql SET datestyle = iso AS $$
DECLARE
    w      due._write;
    held   text[];
    joined due._write[] := '{}';
BEGIN
    FOREACH w IN ARRAY writes LOOP
        held := nullif(current_setting('due.moving_' || w.timer, true), '');
        IF operation = 'DELETE' AND w.old_since IS NOT NULL AND current_setting('due.key_remains', true) = 'true' THEN
            PERFORM set_config('due.moving_' || w.timer, ARRAY[w.old_key, w.old_since::text]::text, true);
            CONTINUE;
        ELSIF operation = 'INSERT' AND held IS NOT NULL THEN
            PERFORM set_config('due.moving_' || w.timer, '', true);
            IF held[1] = w.key THEN
                w.old_key := w.key;
                w.old_since := held[2];
            END IF;
        END IF;
        joined := joined || w;
    END LOOP;
    RETURN joined;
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
