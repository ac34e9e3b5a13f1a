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
