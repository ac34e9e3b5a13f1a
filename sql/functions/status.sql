-- Looking without touching: due.status and due.explain.

-- Counts stop at cap, so that the cost does not grow with the tables. They look only in the queues
-- that have a head: a call of due._count_queued for each handler takes half as long again.
CREATE FUNCTION due._status(cap bigint)
RETURNS TABLE (handler text, waiting bigint, due bigint, running bigint, dead bigint, lag interval,
               paused boolean, problem text, last_seen timestamptz, capped boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
#variable_conflict use_column
DECLARE
    any_held boolean := EXISTS (SELECT FROM due.tasks WHERE _held);
BEGIN
    RETURN QUERY
    SELECT h.name, least(cap, counted.queued + counted.held), least(cap, overdue.due + coalesce(blocked.count, 0)),
           coalesce(claims.running, 0), counted.dead,
           now() - least(head.run_at, blocked.since, now()),
           h.paused, h.problem, seen.at, cap <= greatest(counted.queued + counted.held, counted.dead)
    FROM due.handlers h
    LEFT JOIN (SELECT handler, min(run_at) AS run_at, array_agg(priority) AS priorities FROM due._heads() GROUP BY handler)
           AS head ON head.handler = h.name
    LEFT JOIN (SELECT handler, count(*) AS running FROM due.tasks WHERE _daemon IS NOT NULL GROUP BY handler) AS claims
           ON claims.handler = h.name
    LEFT JOIN (SELECT handler, max(seen_at) AS at FROM due._runners JOIN due._daemons ON id = daemon
               WHERE problem IS NULL GROUP BY handler) AS seen ON seen.handler = h.name
    CROSS JOIN LATERAL (
        SELECT (SELECT count(*) FROM (
                    SELECT FROM due.tasks
                    WHERE head.run_at <= now() AND handler = h.name AND priority = ANY (head.priorities) AND run_at <= now()
                      AND _daemon IS NULL AND _held IS NULL LIMIT cap) AS few) AS due
        OFFSET 0) AS overdue
    CROSS JOIN LATERAL (
        SELECT overdue.due + (SELECT count(*) FROM (
                    SELECT FROM due.tasks
                    WHERE handler = h.name AND priority = ANY (head.priorities) AND run_at > now()
                      AND _daemon IS NULL AND _held IS NULL LIMIT cap - overdue.due) AS few) AS queued,
               CASE WHEN any_held THEN due._count_held(h.name, cap) ELSE 0 END AS held,
               (SELECT count(*) FROM (SELECT FROM due.history WHERE outcome = 'dead' AND handler = h.name LIMIT cap) AS few) AS dead
        OFFSET 0) AS counted
    LEFT JOIN LATERAL (
        SELECT (b).* FROM (
            SELECT due._blocked(h.name) AS b FROM due.tasks
            WHERE handler = h.name AND priority = ANY (head.priorities) AND run_at > now() AND run_at <= now() + '2 seconds'
              AND _daemon IS NULL AND _held IS NULL LIMIT 1) AS soon) AS blocked ON true
    ORDER BY h.name;
END $$;

CREATE VIEW due.status AS SELECT * FROM due._status(1000000);

COMMENT ON VIEW due.status IS 'A row per handler. Counts stop at a million, and capped says when one has.';
COMMENT ON COLUMN due.status.waiting IS 'Unfinished tasks that are not running, due ones included.';
COMMENT ON COLUMN due.status.lag IS 'How long the oldest due task has been due.';
COMMENT ON COLUMN due.status.last_seen IS 'The last heartbeat of a daemon that can run this handler.';

-- With max_rows, the cost does not grow with the key's tasks. History is not indexed by key and
-- time, so where a key has very many rows, the latest come from two samples: the end of the key's
-- part of the index, and the newest rows of all.
CREATE FUNCTION due.explain(key anycompatible, max_rows bigint DEFAULT NULL)
RETURNS TABLE (at timestamptz, handler text, id bigint, state text, attempt integer, detail text,
               run_at timestamptz, payload jsonb, result jsonb, errors jsonb, cause jsonb)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    WITH RECURSIVE sampled AS MATERIALIZED (
        -- With "=" the planner would drop the order, and read the oldest.
        SELECT ctid, finished_at, id FROM due.history
        WHERE key >= explain.key::text COLLATE "C" AND key <= explain.key::text COLLATE "C"
        ORDER BY key DESC LIMIT 50 * max_rows
    ), finished AS (
        TABLE sampled
        UNION
        SELECT ctid, finished_at, id
        FROM (SELECT ctid, finished_at, id, key FROM due.history WHERE outcome <> 'dead'
              ORDER BY finished_at DESC LIMIT 50 * max_rows) AS newest
        WHERE (SELECT count(*) FROM sampled) = 50 * max_rows AND key = explain.key::text COLLATE "C"
        ORDER BY finished_at DESC, id DESC LIMIT max_rows
    ), involved (name) AS (
        (SELECT handler FROM due.tasks WHERE key = explain.key::text COLLATE "C" ORDER BY handler LIMIT 1)
        UNION ALL
        SELECT following.* FROM involved, LATERAL (
            SELECT handler FROM due.tasks WHERE key = explain.key::text COLLATE "C" AND handler > name
            ORDER BY handler LIMIT 1) AS following
    ), unfinished AS (
        SELECT next.ctid FROM involved, LATERAL (
            SELECT ctid, CASE WHEN _daemon IS NULL THEN coalesce(_set_for, run_at) ELSE '-infinity' END AS turn, id
            FROM due.tasks WHERE key = explain.key::text COLLATE "C" AND handler = name
            ORDER BY turn, id LIMIT max_rows) AS next
        ORDER BY turn, id LIMIT max_rows)
    SELECT finished_at, handler, id, outcome, attempt, detail, run_at, payload, result, errors, cause
    FROM due.history WHERE ctid = ANY (ARRAY(SELECT ctid FROM finished))
    UNION ALL
    SELECT t.run_at, t.handler, t.id,
           CASE WHEN _daemon IS NOT NULL THEN 'running' WHEN t.run_at <= now() AND _held IS NULL THEN 'due' ELSE 'waiting' END,
           t.attempt,
           CASE WHEN _daemon IS NOT NULL THEN NULL
                WHEN h.paused THEN 'the handler is paused'
                WHEN h.problem IS NOT NULL THEN 'the handler has a problem: ' || h.problem
                WHEN _held THEN 'behind an earlier task of this key'
                WHEN _blocked THEN 'put off by a lock'
                ELSE 'to be retried after: ' || t.last_error END,
           coalesce(_set_for, t.run_at), t.payload, NULL, coalesce(_errors, '[]'), t.cause
    FROM due.tasks t LEFT JOIN due.handlers h ON h.name = t.handler
    WHERE t.ctid = ANY (ARRAY(TABLE unfinished))
    ORDER BY 1, 3
$$;

COMMENT ON FUNCTION due.explain IS
    'Every finished, running and planned task of a key, in time order. max_rows keeps so many of the last finished, and of the next.';
