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
