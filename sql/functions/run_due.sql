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
