-- The "call" action: a SQL function, once per task, in the tasks' order.

-- Makes the call for each due._run, and gives a row with its result as jsonb.
CREATE FUNCTION due._call_statement(h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    callee record := due._callee(h._call);
BEGIN
    IF h.data IS NOT NULL AND NOT callee.takes_data THEN
        RAISE invalid_function_definition USING MESSAGE =
            format('data is set, but %s does not take (key, payload jsonb)', callee.name);
    END IF;
    RETURN format(CASE WHEN callee.is_void THEN 'SELECT CASE WHEN %s(%s) IS NULL THEN NULL::jsonb END' ELSE 'SELECT pg_catalog.to_jsonb(%s(%s))' END,
                  callee.name, concat_ws(', ', '(_run).key::' || callee.key_type, CASE WHEN callee.takes_data THEN '(_run).data' END))
           || ' FROM (SELECT pg_catalog.unnest($1) AS _run) AS _runs';
END $$;

CREATE FUNCTION due._record_results(runs due._run[], results jsonb[], finished timestamptz) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
BEGIN
    UPDATE due.history SET result = returned.result
    FROM (SELECT (unnest(runs)).id, unnest(results) AS result) AS returned
    WHERE history.id = returned.id AND finished_at = finished AND returned.result IS NOT NULL;
END $$;

-- Calls that want the same rows, such as a product's stock, would only undo each other's batches.
-- Taking turns, one batch still does its other work while another makes its calls.
CREATE FUNCTION due._wait_for_turn_to_call(h due.handlers) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '60ms' AS $$
BEGIN
    IF current_setting('due.crowded', true) = 'true' THEN
        PERFORM pg_advisory_xact_lock(due._lock_id('calls', h.name));
    END IF;
END $$;

-- The tasks are in history by now, so the function sees them as finished, and may
-- schedule or withdraw tasks of the same key.
CREATE FUNCTION due._call(h due.handlers, runs due._run[], finished timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    results jsonb[];
BEGIN
    PERFORM due._wait_for_turn_to_call(h);
    results := due._query(due._path(h, '_call'), 'SELECT ARRAY(' || due._call_statement(h) || ')', runs, results);
    IF array_remove(results, NULL) <> '{}' THEN
        PERFORM due._record_results(runs, results, finished);
    END IF;
END $$;
