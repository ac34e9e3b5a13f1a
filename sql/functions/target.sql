-- What a handler's names stand for. They are looked up for every batch, so that the
-- application's migrations take effect, or show as a problem, at once.

-- A type with no domain and no length: a cast to varchar(8) would cut a longer key short.
CREATE FUNCTION due._bare_type(type oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    base oid := 0;
BEGIN
    -- No built-in type is a domain.
    IF type >= 10000 THEN
        base := (SELECT typbasetype FROM pg_catalog.pg_type WHERE oid = type);
    END IF;
    RETURN CASE WHEN base = 0 THEN format_type(type, -1) ELSE due._bare_type(base) END;
END $$;

CREATE FUNCTION due._column_type(h due.handlers, column_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rel  regclass := to_regclass(h._target);
    type oid := (SELECT atttypid FROM pg_catalog.pg_attribute
                 WHERE attrelid = rel AND attname = column_name::name AND attnum > 0);
BEGIN
    IF type IS NULL THEN
        RAISE undefined_column USING MESSAGE = format('%s has no column "%s"%s', h.target, column_name,
            due._did_you_mean(column_name, ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute
                                                 WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped)));
    END IF;
    RETURN due._bare_type(type);
END $$;

-- True unless this is the key column that the handler was defined with. A renamed column keeps its
-- number. One that was restored, or that a wider copy replaced, keeps its name.
CREATE FUNCTION due._is_another_key(h due.handlers, name text, number smallint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT name <> h._key_name AND number <> h._key_number
$$;

CREATE FUNCTION due._target_key(h due.handlers, OUT name text, OUT number smallint, OUT type text, OUT is_unique boolean, OUT equals text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rel regclass := to_regclass(h._target);
BEGIN
    IF rel IS NULL THEN
        RAISE undefined_table USING MESSAGE = format('table %s does not exist', h._target);
    END IF;

    SELECT a.attname, a.attnum, i.indisunique AND i.indnkeyatts = 1 INTO name, number, is_unique
    FROM pg_catalog.pg_index i
    JOIN pg_catalog.pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
    WHERE i.indrelid = rel AND i.indisvalid AND i.indpred IS NULL
      AND coalesce(a.attname = h.key_column::name, i.indisprimary AND i.indnkeyatts = 1)
    ORDER BY 3 DESC LIMIT 1;

    IF name IS NULL AND h.key_column IS NULL THEN
        RAISE undefined_column USING MESSAGE =
            format('%s has no one-column primary key; set key_column to the column that identifies a row', h.target);
    ELSIF h.key_column IS NULL AND due._is_another_key(h, name, number) THEN
        -- The keys of waiting tasks would name other rows.
        RAISE undefined_column USING MESSAGE = format(
            'the primary key of %s was "%s" and is now "%s"; set key_column to the column that the tasks'' keys are in',
            h.target, h._key_name, name);
    END IF;
    type := due._column_type(h, coalesce(name, h.key_column));
    IF name IS NULL THEN
        RAISE undefined_object USING MESSAGE =
            format('key_column "%s" has no index; run CREATE INDEX ON %s (%1$I)', h.key_column, h._target);
    END IF;
    equals := due._equals(quote_ident(name), type);
    -- An index does not reach into tables that inherit from its own.
    is_unique := is_unique AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_class WHERE oid = rel AND relhassubclass AND relkind = 'r');
END $$;

-- The SQL test that a row of the target is in one of the handler's statuses.
CREATE FUNCTION due._status_test(h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    type text;
BEGIN
    IF h.when_status IS NULL THEN
        RETURN 'true';
    END IF;
    type := due._column_type(h, h.status_column);
    RETURN format('%s ANY (%L::%s[])', due._equals(quote_ident(h.status_column), type), h.when_status, type);
END $$;

-- The function that "call" means: shop.release_stock or shop.release_stock(bigint).
CREATE FUNCTION due._callee(call text, OUT name text, OUT key_type text, OUT takes_data boolean, OUT is_void boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    parts   text[] := parse_ident(call, false);
    exact   oid    := CASE WHEN call ~ E'\\(\\s*[^\\s)].*\\)$' THEN coalesce(to_regprocedure(call), 0) END;
    home    oid    := to_regnamespace(quote_ident(parts[cardinality(parts) - 1]));
    matches integer;
    usable  boolean;
BEGIN
    SELECT format('%s.%I', pronamespace::regnamespace, proname),
           CASE WHEN pronargs > 0 THEN due._bare_type(proargtypes[0]) END,
           shape.with_data, prorettype = 'void'::regtype, fits, count(*) FILTER (WHERE fits) OVER ()
    INTO name, key_type, takes_data, is_void, usable, matches
    FROM pg_catalog.pg_proc p,
         LATERAL (SELECT pronargs > 1 AND proargtypes[1] = 'jsonb'::regtype AS with_data) AS shape,
         LATERAL (SELECT prokind = 'f' AND NOT proretset AND (pronargs = 0 OR proargtypes[0] NOT IN ('json'::regtype, 'jsonb'::regtype))
                         AND pronargs - pronargdefaults <= 1 + shape.with_data::integer AS fits) AS test
    WHERE proname = parts[cardinality(parts)]::name AND p.oid = coalesce(exact, p.oid) AND pronamespace = home
    ORDER BY fits DESC LIMIT 1;

    IF name IS NULL THEN
        RAISE undefined_function USING MESSAGE = format('function %s does not exist%s', call,
            due._did_you_mean(parts[cardinality(parts)], ARRAY(SELECT proname::text FROM pg_catalog.pg_proc WHERE pronamespace = home)));
    ELSIF NOT usable THEN
        RAISE invalid_function_definition USING MESSAGE =
            format('%s must be a function that takes (), (key) or (key, payload jsonb) and returns one value or void', name);
    ELSIF matches > 1 THEN
        RAISE ambiguous_function USING MESSAGE =
            format('several functions are named %s; add the argument types, as in %1$s(bigint)', name);
    END IF;
END $$;

-- Why a key can never work for this handler, or null.
CREATE FUNCTION due._key_flaw(h due.handlers, key text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    type text;
BEGIN
    FOREACH type IN ARRAY array_remove(ARRAY[
        CASE WHEN h._target IS NOT NULL THEN (due._target_key(h)).type END,
        CASE WHEN h._call IS NOT NULL THEN (due._callee(h._call)).key_type END], NULL)
    LOOP
        BEGIN
            EXECUTE format('SELECT $1::%s', type) USING key;
        EXCEPTION WHEN data_exception THEN
            RETURN format('key %L is not a valid %s', key, type);
        END;
    END LOOP;
    RETURN NULL;
END $$;
