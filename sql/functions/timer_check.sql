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
