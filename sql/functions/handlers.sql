-- Defining, changing and deleting handlers.

CREATE FUNCTION due._default_timeout(kind text) RETURNS interval
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE kind WHEN 'cancel' THEN interval '2 seconds' ELSE '30 seconds' END
$$;

-- The row to store for the one that a statement gives.
CREATE FUNCTION due._defined(new due.handlers, old due.handlers, schemas name[]) RETURNS due.handlers
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trimmed constant text[] := '{kind,target,condition,also_set,call,url,secret,data,email_to,go_func,fallback}';
    meaning constant text[] := '{kind,target,key_column,status_column,when_status,condition,set_status,also_set,call,data}';
    changed text[];
BEGIN
    new := jsonb_populate_record(new, (
        SELECT jsonb_object_agg(name, nullif(btrim(to_jsonb(new) ->> name, E' \t\r\n'), '')) FROM unnest(trimmed) AS name));
    new.kind := lower(new.kind);
    IF new.timeout IS NULL OR new.kind <> old.kind AND new.timeout = old.timeout AND old.timeout = due._default_timeout(old.kind) THEN
        new.timeout := due._default_timeout(new.kind);
    END IF;
    -- Whoever asks for a day between attempts should not get the default six hours.
    IF new.max_backoff = '6 hours' THEN
        new.max_backoff := greatest(new.max_backoff, new.backoff);
    END IF;

    changed := ARRAY(SELECT key FROM jsonb_each(to_jsonb(new)) WHERE value IS DISTINCT FROM to_jsonb(old) -> key);
    IF changed = '{problem}' THEN
        RETURN new;
    END IF;

    PERFORM due._refuse('handler', new.name, coalesce(due._kind_flaw(new), due._action_flaw(new), due._policy_flaw(new)));
    -- A broken handler can still be paused or tuned. Writing it again unchanged looks its names up anew.
    IF changed && meaning OR old.problem IS NOT NULL AND changed = '{}' THEN
        new := due._resolve(new, old, schemas);
        new.problem := NULL;
    ELSIF changed = '{}' THEN
        RETURN new;
    END IF;

    IF new.paused AND NOT old.paused THEN
        -- Waits for the batches and claims under way. The brake's own batch has the turn, and so is the only one.
        IF new.braked_at IS NOT DISTINCT FROM old.braked_at THEN
            PERFORM pg_advisory_xact_lock(due._lock_id('pause', old.name));
        END IF;
    ELSIF NOT new.paused THEN
        new.braked_at := NULL;
    END IF;
    new._revision := extract(epoch FROM clock_timestamp()) * 1e6;
    RETURN new;
END $$;

-- It runs under the caller's search_path in order to read it, and so must do nothing else.
CREATE FUNCTION due._define_handler() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RETURN due._defined(new, old, pg_catalog.current_schemas(false));
END $$;

CREATE TRIGGER define BEFORE INSERT OR UPDATE ON due.handlers
    FOR EACH ROW EXECUTE FUNCTION due._define_handler();

-- After the statement, so that one INSERT can define a handler and its fallback in any order.
-- The trigger's name sorts before those of the foreign key, whose message is less help.
CREATE FUNCTION due._check_fallback() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM due._handler(new.fallback);
    PERFORM due._refuse_loop(new.name);
    RETURN NULL;
END $$;

CREATE TRIGGER "Check fallback" AFTER INSERT OR UPDATE OF fallback ON due.handlers
    FOR EACH ROW WHEN (new.fallback IS NOT NULL) EXECUTE FUNCTION due._check_fallback();

CREATE FUNCTION due._keep_busy_handler() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    busy text := (
        SELECT name FROM (SELECT name FROM due.handlers WHERE TG_OP = 'TRUNCATE' UNION SELECT old.name) AS going
        WHERE due._count_queued(name, 'infinity', 1) > 0
           OR due._count_held(name, 1) > 0
           OR EXISTS (SELECT FROM due.tasks WHERE _daemon IS NOT NULL AND handler = name)
        LIMIT 1);
BEGIN
    IF busy IS NOT NULL THEN
        RAISE restrict_violation USING MESSAGE = format(
            'handler "%s" has unfinished tasks; let them run, or withdraw them with DELETE FROM due.tasks WHERE handler = %1$L', busy);
    END IF;
    RETURN coalesce(new, old);
END $$;

CREATE TRIGGER keep_busy BEFORE DELETE ON due.handlers
    FOR EACH ROW EXECUTE FUNCTION due._keep_busy_handler();
CREATE TRIGGER keep_busy_name BEFORE UPDATE OF name ON due.handlers
    FOR EACH ROW WHEN (new.name <> old.name) EXECUTE FUNCTION due._keep_busy_handler();
CREATE TRIGGER keep_all_busy BEFORE TRUNCATE ON due.handlers
    FOR EACH STATEMENT EXECUTE FUNCTION due._keep_busy_handler();
