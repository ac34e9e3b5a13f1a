-- What finishing a task sets off, in the transaction that finishes it.

CREATE FUNCTION due._outcome_topics(handler text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY['due.' || handler || '.done', 'due.' || handler || '.skipped', 'due.' || handler || '.expired',
                 'due.' || handler || '.dead', 'due.' || handler || '.withdrawn']
$$;

CREATE FUNCTION due._is_followed(h due.handlers) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN h.ordered OR EXISTS (
        SELECT FROM due.subscriptions WHERE topic = ANY (due._outcome_topics(h.name) || 'due.dead'::text));
END $$;

CREATE FUNCTION due._follow_up(h due.handlers, ids bigint[], at timestamptz) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    finished tid[];
    keys     text[];
    windows  boolean;
BEGIN
    SELECT array_agg(f.ctid), array_agg(f.key), bool_or(f.idempotency_key IS NOT NULL) INTO finished, keys, windows
    FROM unnest(ids) AS listed (id),
         LATERAL (SELECT ctid, key, idempotency_key FROM due.history WHERE id = listed.id AND finished_at = at LIMIT 1) AS f;

    -- What a dead task sets off is marked, however far down the chain, so that it cannot set itself off.
    INSERT INTO due.tasks (handler, key, run_at, payload, traceparent, cause, _origin)
    SELECT s.handler, f.key, at + s.delay, f.payload, f.traceparent,
           jsonb_build_object('topic', s.topic, 'task_id', f.id::text, 'outcome', f.outcome, 'detail', f.detail, 'result', f.result),
           CASE WHEN s.topic = 'due.dead' OR f._origin = 'due.dead' THEN 'due.dead' ELSE 'topic' END
    FROM due.history f,
         LATERAL (SELECT * FROM due.subscriptions
                  WHERE topic IN ('due.' || f.handler || '.' || f.outcome,
                                  CASE WHEN f.outcome = 'dead' AND f._origin IS DISTINCT FROM 'due.dead' THEN 'due.dead' END)
                  OFFSET 0) AS s
    WHERE f.ctid = ANY (finished);

    IF windows THEN
        UPDATE due._idempotency SET lapses_at = at + h.idempotency_window WHERE ctid = ANY (ARRAY(
            SELECT i.ctid FROM due.history f,
                 LATERAL (SELECT ctid FROM due._idempotency WHERE idempotency_key = f.idempotency_key AND task_id = f.id OFFSET 0) AS i
            WHERE f.ctid = ANY (finished)));
    END IF;
    IF h.ordered THEN
        PERFORM due._release_keys(h.name, keys);
    END IF;
    IF NOT h.record_done THEN
        DELETE FROM due.history WHERE ctid = ANY (finished) AND outcome = 'done';
    END IF;
END $$;
