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
