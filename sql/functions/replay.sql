CREATE FUNCTION due.replay(handler text DEFAULT NULL, id bigint DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    chosen   tid[];
    replayed bigint;
BEGIN
    IF replay.id IS NOT NULL THEN
        -- Locked by age, not picked by it: a rival's replay may have taken the newest row, and
        -- then an older one must not stand in.
        chosen := ARRAY(SELECT ctid FROM due.history f
                        WHERE f.id = replay.id AND f.handler = coalesce(replay.handler, f.handler)
                          AND finished_at = (SELECT max(finished_at) FROM due.history WHERE id = replay.id)
                        FOR UPDATE);
    ELSIF replay.handler IS NOT NULL THEN
        chosen := ARRAY(SELECT ctid FROM due.history f
                        WHERE outcome = 'dead' AND f.handler = replay.handler COLLATE "C" ORDER BY finished_at, f.id FOR UPDATE);
    ELSE
        RAISE null_value_not_allowed USING MESSAGE = 'due.replay needs a handler or a task id, as in due.replay(id => 42)';
    END IF;
    PERFORM due._handler(name) FROM (
        SELECT replay.handler UNION SELECT f.handler FROM due.history f WHERE ctid = chosen[1]) AS named (name)
    WHERE name IS NOT NULL;

    -- id, created_at and _renewed_at make up the delivery id, which a replay keeps.
    WITH queued AS (
        INSERT INTO due.tasks (id, created_at, priority, handler, key, payload, idempotency_key, traceparent, cause,
                               _errors, _renewed_at, _origin, _timer, _since)
        OVERRIDING SYSTEM VALUE
        SELECT id, created_at, priority, handler, key, payload, idempotency_key, traceparent, cause,
               CASE WHEN outcome = 'dead' THEN errors END, _renewed_at, coalesce(_origin, 'replay'), _timer, _since
        FROM due.history WHERE ctid = ANY (chosen)
        ON CONFLICT (id) DO NOTHING
        RETURNING id
    ), removed AS (
        DELETE FROM due.history WHERE outcome IS NOT DISTINCT FROM 'dead' AND ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM due.history WHERE id = queued.id ORDER BY finished_at DESC LIMIT 1) FROM queued)))
    SELECT count(*) INTO replayed FROM queued;
    RETURN replayed;
END $$;

COMMENT ON FUNCTION due.replay IS 'Queues a handler''s dead tasks again, or one task by id, and returns how many.';
