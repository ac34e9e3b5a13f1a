-- Noticing that the application's migrations have broken a timer, and mending what can be mended.

-- Rewrites an outdated function, or attaches triggers to a table that was made anew.
CREATE FUNCTION due._mend_triggers(target text, state text) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
BEGIN
    IF state = 'outdated' THEN
        PERFORM due._write_trigger_functions(target, current_user);
    ELSE
        PERFORM due._attach_triggers(target, ARRAY(SELECT (t)._id FROM due._timers_on(target)));
    END IF;
END $$;

-- What is wrong with a table's triggers, or null.
CREATE FUNCTION due._trigger_trouble(target text, mend boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    state text;
BEGIN
    state := due._trigger_state(target);
    IF state = 'disabled' THEN
        PERFORM due._miss((t)._id, 'its trigger was disabled') FROM due._timers_on(target);
        RETURN format('its trigger is disabled; run ALTER TABLE %s ENABLE TRIGGER USER', target);
    -- A broken timer keeps its old code, which works again the moment that the column is back.
    ELSIF state <> 'current' AND mend
          AND NOT EXISTS (SELECT FROM due._timers_on(target) WHERE (due._timer_flaw(t, h)).flaw IS NOT NULL) THEN
        PERFORM due._mend_triggers(target, state);
        RETURN NULL;
    END IF;
    RETURN CASE WHEN state = 'missing' THEN format('%s has lost its trigger', target) END;
EXCEPTION WHEN OTHERS THEN
    RETURN format('its trigger on %s is %s: %s', target, coalesce(state, 'out of reach'), SQLERRM);
END $$;

-- Sets the problem of each timer on a table.
CREATE FUNCTION due._examine_timers(target text, mend boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trouble text := due._trigger_trouble(target, mend);
    timer   record;
    said    text;
BEGIN
    FOR timer IN SELECT t, h, unfit.* FROM due._timers_on(target), due._timer_flaw(t, h) AS unfit LOOP
        -- The trigger compares text, and so does not notice a status that no longer fits its column.
        IF timer.state LIKE '22%' THEN
            PERFORM due._miss((timer.t)._id, timer.flaw);
        END IF;
        said := nullif(concat_ws('; ', coalesce(timer.flaw, trouble), (
            SELECT format('rows written meanwhile were missed (%s); run SELECT * FROM due.backfill(%L, apply => true)', reason, (timer.t).handler)
            FROM due._misses m WHERE m.timer = (timer.t)._id ORDER BY id LIMIT 1)), '');
        IF said IS DISTINCT FROM (timer.t).problem THEN
            UPDATE due.timers SET problem = said WHERE _id = (timer.t)._id;
        END IF;
        PERFORM due._show_timer_problem((timer.t).handler);
    END LOOP;
END $$;

-- What a handler's own problem says of its timers. It does not stop the handler's tasks.
CREATE FUNCTION due._timer_problem(name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT due._timer_label(t) || ': ' || problem FROM due.timers t
            WHERE handler = name COLLATE "C" AND problem IS NOT NULL ORDER BY delay LIMIT 1);
END $$;

-- A problem of the handler's own comes first.
CREATE FUNCTION due._show_timer_problem(handler text) RETURNS void
LANGUAGE sql AS $$
    UPDATE due.handlers SET problem = due._timer_problem(name)
    WHERE name = handler COLLATE "C" AND coalesce(starts_with(problem, 'timer at '), true)
      AND problem IS DISTINCT FROM due._timer_problem(name)
$$;

-- Changes with anything in the catalog that a timer depends on, and costs far less than examining it.
CREATE FUNCTION due._table_fingerprint(target text) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    rel oid;
BEGIN
    rel := to_regclass(target);
    RETURN md5(ARRAY(
        SELECT xmin FROM pg_catalog.pg_class WHERE oid = rel
        UNION ALL SELECT xmin FROM pg_catalog.pg_attribute WHERE attrelid = rel AND attnum > 0
        UNION ALL SELECT xmin FROM pg_catalog.pg_index WHERE indrelid = rel
        UNION ALL SELECT xmin FROM pg_catalog.pg_trigger WHERE tgrelid = rel
        UNION ALL SELECT xmin FROM pg_catalog.pg_inherits WHERE inhparent = rel
        UNION ALL SELECT e.xmin FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_enum e ON enumtypid = atttypid WHERE attrelid = rel)::text);
EXCEPTION WHEN insufficient_privilege THEN
    RETURN NULL;
END $$;

CREATE FUNCTION due._tend_timers() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    watched record;
    seen    text;
BEGIN
    IF EXISTS (SELECT FROM due._recalls) THEN
        PERFORM due._withdraw_recalled();
    END IF;
    FOR watched IN
        SELECT _target, array_agg(_id) AS timers, array_agg(_seen) AS seen,
               bool_and(t.problem IS NULL AND NOT EXISTS (SELECT FROM due._misses WHERE timer = _id)) AS healthy
        FROM due.timers t JOIN due.handlers ON name = handler GROUP BY _target
    LOOP
        seen := due._table_fingerprint(watched._target);
        CONTINUE WHEN watched.healthy AND seen = ALL (watched.seen);
        EXIT WHEN NOT pg_try_advisory_xact_lock(due._lock_id('timers', ''));
        PERFORM due._examine_timers(watched._target, true);
        UPDATE due.timers SET _seen = seen WHERE _id = ANY (watched.timers) AND _seen IS DISTINCT FROM seen;
    END LOOP;
EXCEPTION WHEN lock_not_available THEN
    RETURN; -- The next round comes in a second.
END $$;
