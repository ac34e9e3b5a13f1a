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
