-- Whoever may create objects in a schema on the search_path can plant a function or an operator that
-- matches better than the built-in one. So pgdue's code runs under "pg_catalog, pg_temp", which every
-- way in sets: each public function, each trigger, and each transaction of the daemon's.
--
-- Only these three functions leave that path, for one statement that holds the application's SQL or fires
-- its triggers. In pgdue's part of such a statement a built-in either has exactly its arguments' types,
-- and so cannot be outdone, or is written with its schema: pg_catalog.unnest.
-- A handler's path leaves pg_catalog out. It is then searched first, and yet is not where a call's CREATE TABLE goes.

-- The path for one part of a handler: the one that it was given under, and then the target's, for its triggers.
CREATE FUNCTION due._path(h due.handlers, part text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT nullif(concat_ws(', ', h._paths ->> part, h._paths ->> '_target'), '')
$$;

-- The first value that the statement gives, of the type of "result". The input is its $1.
CREATE FUNCTION due._query(path text, statement text, input anyelement, INOUT result anycompatible)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    path := set_config('search_path', coalesce(path, 'pg_catalog') || ', pg_temp', true);
    EXECUTE statement INTO result USING input;
END $$;

-- For a statement that gives no value. Returns how many rows it changed.
CREATE FUNCTION due._execute(path text, statement text, input anyelement, OUT changed bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    path := set_config('search_path', coalesce(path, 'pg_catalog') || ', pg_temp', true);
    EXECUTE statement USING input;
    GET DIAGNOSTICS changed = ROW_COUNT;
END $$;

-- Runs a query row by row. If it raises, all is undone, and "passed" is how many rows came before.
CREATE FUNCTION due._try_rows(path text, statement text, input anyelement, OUT passed integer, OUT state text, OUT message text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    results refcursor;
BEGIN
    passed := 0;
    path := set_config('search_path', coalesce(path, 'pg_catalog') || ', pg_temp', true);
    OPEN results NO SCROLL FOR EXECUTE statement USING input;
    LOOP
        MOVE results;
        EXIT WHEN NOT FOUND;
        passed := passed + 1;
    END LOOP;
    CLOSE results;
EXCEPTION WHEN OTHERS OR assert_failure THEN
    state := SQLSTATE;
    message := SQLERRM;
END $$;

-- SQL for "value =", with the operator that an index on the type would use, whatever the path.
-- The type is one from due._bare_type, which has a dot unless it is built in.
CREATE FUNCTION due._equals(value text, type text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    home regnamespace;
BEGIN
    IF strpos(type, '.') > 0 THEN
        SELECT opcnamespace INTO home FROM pg_opclass WHERE opcintype = type::regtype AND opcdefault LIMIT 1;
    END IF;
    RETURN format('%s::%s OPERATOR(%s.=)', value, type, coalesce(home::text, 'pg_catalog'));
END $$;
