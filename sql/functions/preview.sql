CREATE FUNCTION due._peek(h due.handlers, queue integer, most integer) RETURNS due._run[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT due._new_run(ctid, id, run_at, attempt, key,
                            due._expiry(expires_at, coalesce(_set_for, run_at), h.max_lateness, now()))
        FROM due.tasks
        WHERE handler = h.name AND priority = queue AND _daemon IS NULL AND _held IS NULL AND run_at <= now()
        ORDER BY run_at, id LIMIT most);
END $$;

CREATE FUNCTION due.preview(handler text, max_rows integer DEFAULT NULL)
RETURNS TABLE (id bigint, key text, run_at timestamptz, outcome text, detail text, data jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    h    due.handlers := due._handler(handler);
    runs due._run[];
BEGIN
    PERFORM due._refuse('handler', handler, due._problem(h));
    FOR queue IN REVERSE 9 .. -9 LOOP
        runs := due._peek(h, queue, max_rows);
        CONTINUE WHEN runs = '{}';
        max_rows := max_rows - cardinality(runs);
        IF h._target IS NOT NULL THEN
            runs := due._check(h, runs, NULL);
        END IF;
        RETURN QUERY
        SELECT r.id, r.key, r.run_at, r.answer,
               CASE WHEN r.answer IN ('dead', 'expired') THEN concat(r.detail, '; falls back to ' || h.fallback) ELSE r.detail END,
               r.data
        FROM unnest(due._gather_data(h, runs, NULL)) AS r;
    END LOOP;
END $$;

COMMENT ON FUNCTION due.preview IS 'What each due task of a handler would do now. Changes nothing, and calls no action.';
