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
