-- Noticing that the application's migrations have broken a timer, and mending what can be mended.

-- Rewrites an outdated function, or attaches triggers to a table that was made anew.
-- Returns what stood in the way, or null.
CREATE FUNCTION due._mend_triggers(target text, state text) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
DECLARE
    has_rows boolean;
BEGIN
    IF state = 'outdated' THEN
        PERFORM due._write_trigger_functions(target, current_user);
    ELSE
        PERFORM due._attach_triggers(target);
        EXECUTE format('SELECT EXISTS (SELECT FROM %s)', to_regclass(target)) INTO has_rows;
        PERFORM due._miss((t)._id, 'its trigger was missing') FROM due._timers_on(target) WHERE has_rows;
        -- The keys of the old table's rows may come again in this one.
        PERFORM due._recall(ARRAY(SELECT (t)._id FROM due._timers_on(target)), NULL, 'the table was replaced') WHERE NOT has_rows;
    END IF;
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN format('its trigger on %s is %s: %s', target, state, SQLERRM);
END $$;

-- Sets the problem of each timer on a table.
CREATE FUNCTION due._examine_timers(target text, mend boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state   text := due._trigger_state(target);
    trouble text;
    timer   record;
    said    text;
BEGIN
    IF state = 'disabled' THEN
        trouble := format('its trigger is disabled; run ALTER TABLE %s ENABLE TRIGGER USER', target);
        PERFORM due._miss((t)._id, 'its trigger was disabled') FROM due._timers_on(target);
    -- A broken timer keeps its old code, which works again the moment that the column is back.
    ELSIF state <> 'current' AND mend
          AND NOT EXISTS (SELECT FROM due._timers_on(target) WHERE (due._timer_flaw(t, h)).flaw IS NOT NULL) THEN
        trouble := due._mend_triggers(target, state);
    ELSIF state = 'missing' THEN
        trouble := format('%s has lost its trigger', target);
    END IF;

    FOR timer IN SELECT t, unfit.* FROM due._timers_on(target), due._timer_flaw(t, h) AS unfit LOOP
        -- The trigger compares text, and so does not notice a status that no longer fits its column.
        IF timer.state LIKE '22%' THEN
            PERFORM due._miss((timer.t)._id, timer.flaw);
        END IF;
        said := nullif(concat_ws('; ', coalesce(timer.flaw, trouble), (
            SELECT format('rows written meanwhile were missed (%s); run SELECT * FROM due.backfill(%L, apply => true)', reason, (timer.t).handler)
            FROM due._misses m WHERE m.timer = (timer.t)._id ORDER BY id LIMIT 1)), '');
        IF said IS DISTINCT FROM (timer.t).problem THEN
            UPDATE due.timers SET problem = said WHERE _id = (timer.t)._id;
            UPDATE due.handlers SET problem = due._timer_problem(name)
            WHERE name = (timer.t).handler AND coalesce(starts_with(problem, 'timer at '), true);
        END IF;
    END LOOP;
END $$;

-- What a handler's own problem says of its timers. It does not stop the handler's tasks.
CREATE FUNCTION due._timer_problem(name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT due._timer_label(t) || ': ' || problem FROM due.timers t
            WHERE handler = name COLLATE "C" AND problem IS NOT NULL ORDER BY delay LIMIT 1);
END $$;

CREATE FUNCTION due._tend_timers() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM due._recalls) THEN
        PERFORM due._withdraw_recalled();
    END IF;
    IF EXISTS (SELECT FROM due.timers) AND pg_try_advisory_xact_lock(due._lock_id('timers', '')) THEN
        PERFORM due._examine_timers(_target, true)
        FROM (SELECT DISTINCT _target FROM due.timers JOIN due.handlers ON name = handler) AS targets;
    END IF;
EXCEPTION WHEN lock_not_available THEN
    RETURN; -- The next round comes in a second.
END $$;
