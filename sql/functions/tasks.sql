-- What makes a task valid, and the application's UPDATE of one.

CREATE FUNCTION due._task_flaw(key text, priority smallint, run_at timestamptz, payload jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN octet_length(key) > 512 THEN
            format('key "%s..." is %s bytes; the most is 512, so put long values in payload', left(key, 40), octet_length(key))
        WHEN priority NOT BETWEEN -9 AND 9 THEN format('priority is %s; give -9 to 9', priority)
        WHEN run_at < '0001-01-01 00:00+15' THEN format('run_at is %s; give now() to run at once', run_at)
        WHEN payload <> '{}' AND octet_length(payload::text) > 1048576 THEN
            format('payload is %s bytes; the most is 1 MiB, so store the content elsewhere and pass its id', octet_length(payload::text))
    END
$$;

CREATE FUNCTION due._refuse_keyless(h due.handlers) RETURNS void
LANGUAGE sql AS $$
    SELECT due._refuse('handler', h.name, 'key is null; give the key of a row of ' || h.target)
$$;

CREATE FUNCTION due._valid_traceparent(traceparent text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT cleaned FROM lower(btrim(left(traceparent, 200))) AS cleaned
    WHERE cleaned ~ '^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$' AND cleaned !~ '^ff|-0{32}-|-0{16}-'
$$;

CREATE FUNCTION due._change_task() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    flaw text := due._task_flaw(new.key, new.priority, new.run_at, new.payload);
BEGIN
    IF flaw IS NOT NULL THEN
        PERFORM due._refuse('handler', new.handler, flaw);
    ELSIF new.idempotency_key IS DISTINCT FROM old.idempotency_key THEN
        PERFORM due._refuse('handler', new.handler, 'idempotency_key cannot change; withdraw the task and insert another');
    ELSIF new.handler <> old.handler OR new.key IS NULL AND old.key IS NOT NULL THEN
        PERFORM due._refuse_keyless(h) FROM due._handler(new.handler) AS h WHERE new.key IS NULL;
        PERFORM due._handler(new.handler);
    END IF;
    IF new.traceparent <> old.traceparent IS NOT FALSE AND new.traceparent IS NOT NULL THEN
        new.traceparent := due._valid_traceparent(new.traceparent);
    END IF;

    -- A receiver that has seen the old delivery id would drop what is now a different message.
    IF old._daemon IS NOT NULL AND new.run_at <> old.run_at
       OR (new.handler, new.key, new.payload) IS DISTINCT FROM (old.handler, old.key, old.payload) THEN
        new._renewed_at := clock_timestamp();
    END IF;
    -- A cause vouches for the key and payload that it came with.
    IF (new.key, new.payload) IS DISTINCT FROM (old.key, old.payload) THEN
        new.cause := NULL;
    END IF;
    IF (new.handler, new.key) IS DISTINCT FROM (old.handler, old.key) THEN
        new._upserted := NULL;
    END IF;
    -- Without its claim, a delivery in flight can no longer finish the task.
    IF new._renewed_at IS DISTINCT FROM old._renewed_at THEN
        new._daemon := NULL;
        new._claim := NULL;
    END IF;
    IF (new.run_at, new.handler, new.key) IS DISTINCT FROM (old.run_at, old.handler, old.key) THEN
        new._set_for := NULL;
        new._blocked := NULL;
        new._held := NULL;
    END IF;
    RETURN new;
END $$;

-- due._settle passes by this trigger, which only an admin may.
CREATE TRIGGER change BEFORE UPDATE OF handler, key, run_at, payload, priority, idempotency_key, traceparent ON due.tasks
    FOR EACH ROW
    WHEN (current_setting('due.settling', true) IS DISTINCT FROM 'on' OR NOT has_table_privilege('due.handlers'::regclass, 'UPDATE'))
    EXECUTE FUNCTION due._change_task();
