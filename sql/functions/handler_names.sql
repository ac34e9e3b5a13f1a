-- What a handler's names mean. The search_path of the statement that gives them decides it.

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
    schemas name[] := due._query(path, 'SELECT current_schemas(true)', 0, NULL::name[]);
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
        IF NOT due._query(due._path(h, '_target'), format('SELECT %s FROM %s', rule.test, cancelled), 0, NULL::boolean) THEN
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
    path text := (SELECT string_agg(quote_ident(name), ', ') FROM unnest(schemas) AS name WHERE name !~ '^pg_');
BEGIN
    h._target := CASE WHEN h.target = was.target AND to_regclass(was._target) IS NOT NULL THEN was._target
                      WHEN h.target IS NOT NULL THEN due._qualified_table(h.target, path) END;
    h._call := CASE WHEN h.call = was.call AND was.problem IS NULL THEN was._call
                    WHEN h.call IS NOT NULL THEN due._qualified_call(h.call, path) END;
    SELECT jsonb_object_agg(key, CASE WHEN value = to_jsonb(was) ->> key THEN was._paths ->> key ELSE path END) INTO h._paths
    FROM jsonb_each_text(to_jsonb(h)) WHERE key IN ('_target', 'condition', 'also_set', '_call', 'data') AND value IS NOT NULL;

    -- Left out on a table that has a status, it would remind about paid orders too.
    IF h.kind = 'remind' AND h.when_status IS NULL AND h.condition IS NULL AND EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = h._target::regclass AND attname = h.status_column::name) THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%s has the column "%s"; set when_status, or set condition to ''true'' to act in every status', h.target, h.status_column);
    END IF;

    IF (h._target, h.key_column) IS DISTINCT FROM (was._target, was.key_column) THEN
        h._key_name := NULL;
    END IF;
    PERFORM due._verify(h, false);
    IF h._target IS NOT NULL THEN
        SELECT name, number INTO h._key_name, h._key_number FROM due._target_key(h);
    END IF;
    IF h.kind = 'cancel' THEN
        PERFORM due._verify_set_status(h);
    END IF;
    RETURN h;
EXCEPTION WHEN OTHERS THEN
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('handler "%s": %s', h.name, SQLERRM);
END $$;
