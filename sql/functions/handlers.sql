-- Defining, changing and deleting handlers. The caller's search_path gives the names their meaning.

CREATE FUNCTION due._default_timeout(kind text) RETURNS interval
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE kind WHEN 'cancel' THEN interval '2 seconds' ELSE '30 seconds' END
$$;

CREATE FUNCTION due._qualified_table(target text, path text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    meant regclass := due._query(path, 'SELECT to_regclass($1)', target, NULL::regclass);
    rel   pg_class;
BEGIN
    SELECT * INTO rel FROM pg_class WHERE oid = meant;
    IF NOT FOUND THEN
        RAISE undefined_table USING MESSAGE = format('there is no table %s%s', target, due._did_you_mean(target, due._query(
            path, 'SELECT $1::text[]', ARRAY(
                SELECT oid::regclass FROM pg_class
                WHERE relkind IN ('r', 'p') AND relnamespace::regnamespace::text !~ '^(pg_|due$|information_schema$)'),
            NULL::text[])));
    ELSIF rel.relkind NOT IN ('r', 'p') OR rel.relpersistence = 't' THEN
        RAISE wrong_object_type USING MESSAGE = format('target %s must be a table, and not a temporary one', target);
    END IF;
    RETURN format('%s.%I', rel.relnamespace::regnamespace, rel.relname);
END $$;

-- The function with its schema, and with its argument types if "call" gives them.
CREATE FUNCTION due._qualified_call(call text, path text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    named   text := substring(call FROM '^(?:"[^"]*"|[^"(])*');
    parts   text[] := parse_ident(named);
    schemas name[] := due._query(path, 'SELECT current_schemas(false)', 0, NULL::name[]);
    meant   text;
BEGIN
    IF substr(call, length(named) + 1) !~ E'^(\\(\\s*\\))?$' THEN
        SELECT format('%s.%I(%s)', pronamespace::regnamespace, proname, oidvectortypes(proargtypes)) INTO meant
        FROM pg_proc WHERE oid = (SELECT due._query(path, 'SELECT to_regprocedure($1)', call, NULL::regprocedure));
    ELSIF cardinality(parts) = 2 THEN
        meant := format('%I.%I', parts[1], parts[2]);
    ELSIF cardinality(parts) = 1 THEN
        -- Whoever names a function of their own "log" does not mean the logarithm.
        SELECT format('%I.%I', nspname, proname) INTO meant FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
        WHERE proname = parts[1]::name AND nspname = ANY (schemas) AND n.oid <> pg_my_temp_schema()
        ORDER BY nspname = 'pg_catalog', array_position(schemas, nspname) LIMIT 1;
    END IF;

    IF meant IS NULL THEN
        RAISE undefined_function USING MESSAGE = format('function %s does not exist%s', call,
            due._did_you_mean(parts[cardinality(parts)], ARRAY(
                SELECT proname::text FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
                WHERE nspname = ANY (schemas) AND nspname <> 'pg_catalog')));
    END IF;
    RETURN meant;
END $$;

-- Raises if every cancel would fail or repeat, and warns of columns that it would leave stale.
CREATE FUNCTION due._verify_set_status(h due.handlers) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    cancelled text := format('(SELECT %L::%s AS %I) AS cancelled', h.set_status, due._column_type(h, h.status_column), h.status_column);
    rule      record;
    stale     text;
BEGIN
    FOR rule IN
        SELECT format('NOT (%s)', due._status_test(h)) AS test, 'is one of when_status; give a status outside it' AS flaw
        UNION ALL
        SELECT pg_get_expr(conbin, conrelid), format('breaks the constraint %I; give a status that it allows', conname)
        FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND conkey = ARRAY[attnum]
        WHERE conrelid = h._target::regclass AND contype = 'c' AND attname = h.status_column::name
    LOOP
        IF NOT due._query(h._search_path, format('SELECT %s FROM %s', rule.test, cancelled), 0, NULL::boolean) THEN
            RAISE check_violation USING MESSAGE = format('set_status %L %s', h.set_status, rule.flaw);
        END IF;
    END LOOP;

    SELECT string_agg(quote_ident(attname), ' and ') INTO stale FROM pg_attribute
    WHERE attrelid = h._target::regclass AND attnum > 0 AND attgenerated = ''
      AND attname ~* '^((updated|modified)_?(at|on)|(lock_?|row_?)?version)$'
      AND coalesce(h.also_set, '') !~* (E'\\m' || attname || E'\\M');
    IF stale IS NOT NULL THEN
        RAISE NOTICE 'handler "%": a cancel will not change % of %', h.name, stale, h.target
            USING HINT = 'Unless a trigger keeps it current, add it to also_set.';
    END IF;
END $$;

-- Fixes the meaning of the names that this statement gives. The others keep the meaning they had.
CREATE FUNCTION due._resolve(h due.handlers, was due.handlers, schemas name[]) RETURNS due.handlers
LANGUAGE plpgsql AS $$
DECLARE
    path text := (SELECT coalesce(string_agg(quote_ident(name), ', '), 'pg_catalog') FROM unnest(schemas) AS name WHERE name !~ '^pg_temp');
BEGIN
    h._search_path := coalesce(was._search_path, path);
    IF (h.condition, h.also_set, h.data) IS DISTINCT FROM (was.condition, was.also_set, was.data)
       AND NOT starts_with(h._search_path || ',', path || ',') THEN
        h._search_path := path || ', ' || h._search_path;
    END IF;

    h._target := CASE WHEN h.target = was.target AND to_regclass(was._target) IS NOT NULL THEN was._target
                      WHEN h.target IS NOT NULL THEN due._qualified_table(h.target, path) END;
    h._call := CASE WHEN h.call = was.call AND was.problem IS NULL THEN was._call
                    WHEN h.call IS NOT NULL THEN due._qualified_call(h.call, path) END;

    -- Left out on a table that has a status, it would remind about paid orders too.
    IF h.kind = 'remind' AND h.when_status IS NULL AND h.condition IS NULL AND EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = h._target::regclass AND attname = h.status_column::name) THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%s has the column "%s"; set when_status, or set condition to ''true'' to act in every status', h.target, h.status_column);
    END IF;

    PERFORM due._verify(h, false);
    IF h.kind = 'cancel' THEN
        PERFORM due._verify_set_status(h);
    END IF;
    RETURN h;
EXCEPTION WHEN OTHERS THEN
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('handler "%s": %s', h.name, SQLERRM);
END $$;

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
