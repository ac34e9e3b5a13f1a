-- How a timer reads a row: its key, and the moment that its deadline counts from.

-- A column's value as a moment. One too late to add a delay to is no deadline, like infinity.
CREATE FUNCTION due._moment(value timestamptz, zone text) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN value < '200000-01-01 00:00+00' THEN greatest(value, '0001-01-02 00:00+00') END
$$;

CREATE FUNCTION due._moment(value timestamp, zone text) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN value < '200000-01-01' THEN greatest(value, '0001-01-02') AT TIME ZONE zone END
$$;

CREATE FUNCTION due._moment(value date, zone text) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN value < '200000-01-01' THEN due._moment(value::timestamp, zone) END
$$;

-- Days and months count on the timer's calendar, never on that of the session that wrote the row.
-- With a constant delay, the planner keeps one branch. Months are tested apart, since '1 month -30 days' equals '0'.
CREATE FUNCTION due._deadline(since timestamptz, delay interval, zone text) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT greatest('0001-01-02 00:00+00', CASE
        WHEN date_trunc('month', delay) = '0' AND date_trunc('day', delay) = '0' THEN since + delay
        ELSE (since AT TIME ZONE coalesce(zone, 'UTC') + date_trunc('day', delay)) AT TIME ZONE coalesce(zone, 'UTC')
             + (delay - date_trunc('day', delay)) END)
$$;

-- Always in quotes: quote_ident does not know PL/pgSQL's own keywords, such as loop.
CREATE FUNCTION due._field(prefix text, name text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT prefix || '"' || replace(name, '"', '""') || '"'
$$;

-- SQL for a value as text, the same for equal values. The trigger runs with the rights of the schema's
-- owner, and a cast or an operator could be the table owner's code. concat runs only the output function.
CREATE FUNCTION due._as_text(value text, type text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format(CASE WHEN type = 'bpchar' THEN 'pg_catalog.rtrim(pg_catalog.concat(%s))'
                       WHEN type = 'numeric' THEN $sql$pg_catalog.regexp_replace(pg_catalog.concat(%s), '[.]0+$|(?<=[.][0-9]*)0+$', '')$sql$
                       ELSE 'pg_catalog.concat(%s)' END, value)
$$;

-- Refuses a type whose text depends on the session's settings, or whose input may run anyone's code.
CREATE FUNCTION due._plain_type(h due.handlers, column_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    type text := due._column_type(h, column_name);
BEGIN
    IF (SELECT typcategory NOT IN ('B', 'E', 'S') AND typname NOT IN ('int2', 'int4', 'int8', 'numeric', 'uuid')
        FROM pg_catalog.pg_type WHERE oid = type::regtype) THEN
        RAISE datatype_mismatch USING MESSAGE = format(
            'column "%s" is of type %s; a timer needs a key and a status that are text, enum, integer, numeric, uuid or boolean', column_name, type);
    END IF;
    RETURN type;
END $$;

-- SQL for the test that a row is in one of the handler's statuses, by their text.
CREATE FUNCTION due._listed_test(h due.handlers, status text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    type   text := due._plain_type(h, h.status_column);
    folded text := CASE WHEN type ~ E'\\mcitext$' THEN 'pg_catalog.lower(%s)' ELSE '%s' END;
    listed text[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT %s FROM unnest(%L::%s[]) AS status)',
                   format(folded, due._as_text('status', type)), h.when_status, type) INTO listed;
    RETURN format('%s IS NOT NULL AND %s = ANY (%L::text[])', status, format(folded, due._as_text(status, type)), listed);
END $$;

-- SQL over the columns of a row whose name, with its dot, is "prefix". Raises if the timer does
-- not fit its table. "fits", if there is one, must hold before "since" is evaluated with the owner's rights.
CREATE FUNCTION due._timer_terms(t due.timers, h due.handlers, prefix text,
                                 OUT key_column text, OUT key text, OUT since text, OUT reason text, OUT fits text, OUT columns text[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    status text := due._field(prefix, h.status_column);
    moment text := due._field(prefix, t.since_column);
    listed text := 'true';
    type   text;
    unseen text;
BEGIN
    key_column := (due._target_key(h)).name;
    key := due._as_text(due._field(prefix, key_column), due._plain_type(h, key_column));
    columns := array_remove(ARRAY[key_column, t.since_column], NULL);
    IF h.when_status IS NOT NULL THEN
        listed := due._listed_test(h, status);
        columns := columns || h.status_column;
    END IF;
    SELECT attname INTO unseen FROM pg_attribute
    WHERE attrelid = to_regclass(h._target) AND attname = ANY (columns::name[]) AND attgenerated = 'v';
    IF FOUND THEN
        RAISE wrong_object_type USING MESSAGE =
            format('column "%s" is a virtual generated column, which a trigger cannot read; make it STORED', unseen);
    END IF;

    since := 'pg_catalog.now()';
    IF t.since_column IS NOT NULL THEN
        type := due._column_type(h, t.since_column);
        IF type::regtype <> ALL ('{timestamptz,timestamp,date}'::regtype[]) THEN
            RAISE datatype_mismatch USING MESSAGE =
                format('since_column "%s" is of type %s; give a column of type timestamptz, timestamp or date', t.since_column, type);
        ELSIF type::regtype <> 'timestamptz'::regtype AND t.timezone IS NULL THEN
            RAISE datatype_mismatch USING MESSAGE =
                format('since_column "%s" is of type %s; set timezone to the zone that it is written in, such as UTC', t.since_column, type);
        END IF;
        since := format('due._moment(%s, %L::text)', moment, t.timezone);
        -- coalesce takes a domain down to its base type.
        fits := format('pg_typeof(coalesce(%s, NULL)) = ANY (%L::regtype[])', moment,
                       CASE WHEN t.timezone IS NULL THEN '{timestamptz}' ELSE '{timestamptz,timestamp,date}' END);
    END IF;

    since := format('CASE WHEN %s IS NOT NULL AND %s THEN %s END', due._field(prefix, key_column), listed, since);
    reason := format('CASE WHEN %s IS NULL THEN %L WHEN %s THEN %L ELSE %s END',
                     due._field(prefix, key_column), key_column || ' is null',
                     CASE WHEN t.since_column IS NULL THEN 'false' ELSE listed END, t.since_column || ' holds no deadline',
                     CASE WHEN h.when_status IS NULL THEN 'NULL' ELSE format(
                         $sql$'status is ' || CASE WHEN %1$s IS NULL THEN 'null' ELSE quote_literal(concat(%1$s)) END$sql$, status) END);
END $$;

-- SQL for a due._write, from SQL for its last five fields.
CREATE FUNCTION due._write_source(t due.timers, old_key text, old_since text, key text, since text, untouched text) RETURNS text
LANGUAGE sql STABLE SET intervalstyle = iso_8601 AS $$
    SELECT format('ROW(%s, %L, %L, %L, %L, %s, %s, %s, %s, %s)::due._write',
                  t._id, t.handler, t.delay, t.timezone, t.since_column IS NOT NULL, old_key, old_since, key, since, untouched)
$$;

-- SQL for the columns that due._arm_statement takes.
CREATE FUNCTION due._task_source(t due.timers, key text, since text) RETURNS text
LANGUAGE sql STABLE SET intervalstyle = iso_8601 AS $$
    SELECT format('%s, %L::text, %s, %s, due._deadline(%4$s, %L, %L)', t._id, t.handler, key, since, t.delay, t.timezone)
$$;

-- Why this timer cannot follow its table, and the SQLSTATE of that; nulls if it can.
CREATE FUNCTION due._timer_flaw(t due.timers, h due.handlers, OUT flaw text, OUT state text)
LANGUAGE plpgsql AS $$
BEGIN
    IF h._target IS NULL THEN
        flaw := format('kind %s has no target for a timer to follow; use kind remind or cancel', h.kind);
    ELSIF EXISTS (SELECT FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class ON oid = inhparent
                  WHERE inhparent = to_regclass(h._target) AND relkind = 'r') THEN
        flaw := format('tables inherit from %s, and its triggers do not see their rows; use partitions', h.target);
    ELSE
        PERFORM due._timer_terms(t, h, '');
    END IF;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    flaw := SQLERRM;
    state := SQLSTATE;
END $$;

-- True if two rows may share a key for a while.
CREATE FUNCTION due._key_is_deferrable(h due.handlers) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT bool_or(NOT indimmediate)
    FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
    WHERE indrelid = to_regclass(h._target) AND attname = (due._target_key(h)).name::name
$$;
