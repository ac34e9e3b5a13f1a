-- Small operations on the tasks of a batch.
-- unnest stands in a select list throughout: in FROM it would first copy the array to a tuple store.

CREATE FUNCTION due._answered(run due._run, answer text) RETURNS due._run
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(run.tid, run.id, run.run_at, run.attempt, run.key, answer, run.detail, run.data, run.delay)::due._run
$$;

CREATE FUNCTION due._with_answer(runs due._run[], answer text, wanted boolean DEFAULT true) RETURNS due._run[]
LANGUAGE plpgsql IMMUTABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(SELECT run FROM (SELECT unnest(runs) AS run) AS listed WHERE ((run).answer = answer COLLATE "C") = wanted);
END $$;

-- The traceparent of each task, by id. Read it before settling, which takes the rows away.
CREATE FUNCTION due._traceparents(runs due._run[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(id, traceparent) FROM due.tasks WHERE ctid = ANY (ARRAY(SELECT (unnest(runs)).tid)));
END $$;

-- What the daemon logs and counts: how many got each answer, one example of each, and the
-- lateness of a sample. It stays small, so sending it never keeps a transaction waiting.
-- Given traceparents it lists every task too, so a daemon that traces asks for small batches.
CREATE FUNCTION due._tally(h due.handlers, runs due._run[], started timestamptz, traceparents jsonb DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN jsonb_build_object(
        'answers', ARRAY(
            SELECT jsonb_build_object(
                'answer', CASE WHEN answer IN ('dead', 'expired') AND h.fallback IS NOT NULL THEN 'fallback' ELSE answer END,
                'count', n, 'task_id', runs[example].id, 'detail', runs[example].detail)
            FROM (SELECT (run).answer, count(*) AS n, min(i) AS example
                  FROM (SELECT unnest(runs) AS run, generate_series(1, cardinality(runs)) AS i) AS listed
                  GROUP BY 1) AS counted),
        'lateness', ARRAY(
            SELECT extract(epoch FROM started - runs[i].run_at)
            FROM generate_series(1, cardinality(runs), cardinality(runs) / 16 + 1) AS i
            WHERE started IS NOT NULL),
        'tasks', ARRAY(
            SELECT jsonb_build_object('id', (run).id, 'key', left((run).key, 64), 'attempt', (run).attempt + 1,
                                      'answer', (run).answer, 'detail', left((run).detail, 120),
                                      'traceparent', traceparents -> (run).id::text)
            FROM (SELECT unnest(runs) AS run WHERE traceparents IS NOT NULL) AS listed
            WHERE (run).answer <> 'again'));
END $$;
