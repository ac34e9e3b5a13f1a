-- Putting the triggers on the application's tables, and taking them off.

-- Of the function, and of the triggers, where the underscore puts it before the application's own.
CREATE FUNCTION due._trigger_name(target text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT '_due_timers_' || left(encode(sha256(convert_to(target, 'UTF8')), 'hex'), 12)
$$;

CREATE FUNCTION due._timers_on(target text) RETURNS TABLE (t due.timers, h due.handlers)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT timer, handler_row FROM due.timers timer JOIN due.handlers handler_row ON handler_row.name = timer.handler
                 WHERE handler_row._target = _timers_on.target ORDER BY timer._id;
END $$;

CREATE FUNCTION due._is_partitioned(target text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = to_regclass(target) AND relkind = 'p');
END $$;

-- Writes a table's functions, and lets "definer" attach them. So may the owner of a partitioned
-- table, whose CREATE TABLE ... PARTITION OF copies the triggers.
CREATE FUNCTION due._write_trigger_functions(target text, definer name) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name   text := due._trigger_name(target);
    owner  regrole := (SELECT relowner FROM pg_class WHERE oid = to_regclass(target) AND relkind = 'p');
    made   record;
BEGIN
    FOR made IN
        SELECT name AS name, 'SECURITY DEFINER' AS options, due._trigger_source(target) AS body
        UNION ALL
        SELECT name || '_probe', 'SET enable_seqscan = off SET jit = off', due._probe_source(target) WHERE owner IS NOT NULL
    LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION due.%I() RETURNS trigger LANGUAGE plpgsql %s '
                       'SET search_path = pg_catalog, pg_temp AS %L', made.name, made.options, made.body);
        EXECUTE format('REVOKE ALL ON FUNCTION due.%I FROM PUBLIC', made.name);
        EXECUTE format('GRANT EXECUTE ON FUNCTION due.%I TO %s', made.name, concat_ws(', ', quote_ident(definer), owner));
    END LOOP;
END $$;

-- Drops the functions, and with them the triggers, of tables that no longer have a timer.
CREATE FUNCTION due._drop_idle_triggers() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    idle regprocedure;
BEGIN
    FOR idle IN
        SELECT oid FROM pg_proc WHERE pronamespace = 'due'::regnamespace AND proname LIKE E'\\_due\\_timers\\_%' AND NOT EXISTS (
            SELECT FROM due.timers JOIN due.handlers ON name = handler WHERE starts_with(proname, due._trigger_name(_target)))
    LOOP
        EXECUTE format('DROP FUNCTION %s CASCADE', idle);
    END LOOP;
END $$;

CREATE FUNCTION due._was_installed(timer integer, target text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_catalog.pg_proc
                   WHERE proname = due._trigger_name(target)::name AND strpos(prosrc, format('due._miss(%s,', timer)) > 0)
$$;

-- missing, disabled, outdated or current.
CREATE FUNCTION due._trigger_state(target text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name     text := due._trigger_name(target);
    attached record;
BEGIN
    SELECT count(*) AS triggers, bool_and(tgenabled IN ('O', 'A')) AS enabled, min(prosrc) FILTER (WHERE tgname = name::name) AS body,
           min(prosrc) FILTER (WHERE tgname = ('_' || name)::name) AS probe,
           bool_and(relkind = 'r' OR has_function_privilege(relowner, tgfoid, 'EXECUTE')) AS granted
    INTO attached
    FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc p ON p.oid = tgfoid JOIN pg_catalog.pg_class c ON c.oid = tgrelid
    WHERE tgrelid = to_regclass(target)
      AND tgname IN (name::name, (name || '_insert')::name, (name || '_truncate')::name, ('_' || name)::name);
    RETURN CASE WHEN attached.triggers < 3 + due._is_partitioned(target)::integer THEN 'missing'
                WHEN NOT attached.enabled THEN 'disabled'
                WHEN NOT attached.granted OR attached.body <> due._trigger_source(target)
                  OR attached.probe IS NOT NULL AND attached.probe <> due._probe_source(target) THEN 'outdated'
                ELSE 'current' END;
END $$;

-- With the caller's rights. Its lock also waits out the writers that still run the old function.
-- "unwatched" are the timers that should have had a working trigger until now, and had none.
-- A cancel sets due.cancelling to spare its own rows the trigger; see due._with_timers.
CREATE FUNCTION due._attach_triggers(target text, unwatched integer[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name   text := due._trigger_name(target);
    rel    regclass := to_regclass(target);
    spared text := $sql$WHEN (current_setting('due.cancelling', true) IS DISTINCT FROM pg_trigger_depth()::text)$sql$;
BEGIN
    IF NOT has_table_privilege(rel, 'TRIGGER') THEN
        RAISE insufficient_privilege USING MESSAGE =
            format('a timer puts a trigger on its table; first run GRANT TRIGGER ON %s TO %I', rel, current_user);
    END IF;
    PERFORM due._write_trigger_functions(target, current_user);
    -- Each statement parses a WHEN anew, and a cancel inserts only by moving a row to another partition.
    EXECUTE format($sql$
        CREATE OR REPLACE TRIGGER %1$I AFTER UPDATE OR DELETE ON %2$s FOR EACH ROW %3$s EXECUTE FUNCTION due.%1$I();
        CREATE OR REPLACE TRIGGER %4$I AFTER INSERT ON %2$s FOR EACH ROW %5$s EXECUTE FUNCTION due.%1$I();
        CREATE OR REPLACE TRIGGER %6$I AFTER TRUNCATE ON %2$s EXECUTE FUNCTION due.%1$I()
        $sql$, name, rel, spared, name || '_insert', CASE WHEN due._is_partitioned(target) THEN spared END, name || '_truncate');
    IF due._is_partitioned(target) THEN
        EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER DELETE ON %s FOR EACH ROW %s EXECUTE FUNCTION due.%I()',
                       '_' || name, rel, spared, name || '_probe');
    END IF;

    IF EXISTS (SELECT FROM (SELECT rel UNION SELECT relid FROM pg_partition_tree(rel)) AS parts (part) WHERE pg_relation_size(part) > 0) THEN
        PERFORM due._miss(timer, 'its trigger was missing or disabled') FROM unnest(unwatched) AS timer;
    ELSE
        -- The keys of a dropped table's rows may come again in the one that took its place.
        PERFORM due._recall(unwatched, NULL, 'the table was replaced');
    END IF;
END $$;

-- Brings a table's triggers up to date. The application queues behind a lock that is being waited
-- for, so each try is short.
CREATE FUNCTION due._install_timers(target text) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
DECLARE
    state text;
BEGIN
    FOR try IN 1 .. 40 LOOP
        BEGIN
            PERFORM due._drop_idle_triggers();
            state := (SELECT due._trigger_state(target) FROM due._timers_on(target) LIMIT 1);
            IF state = 'missing' AND to_regclass(target) IS NULL THEN
                -- A table that was renamed still runs the function, and may get its name back.
                PERFORM due._write_trigger_functions(target, current_user);
            ELSIF state <> 'current' THEN
                PERFORM due._attach_triggers(target, ARRAY(
                    SELECT (t)._id FROM due._timers_on(target) WHERE state <> 'outdated' AND due._was_installed((t)._id, target)));
            END IF;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    RAISE lock_not_available USING MESSAGE =
        format('an open transaction has kept %s locked for 10 seconds; change its timers when that has ended', target);
END $$;
