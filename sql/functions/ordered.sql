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
