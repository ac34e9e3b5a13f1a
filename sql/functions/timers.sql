-- Defining, changing and deleting timers, and keeping them in step with their handlers.

CREATE FUNCTION due._timer_label(t due.timers) RETURNS text
LANGUAGE sql STABLE SET intervalstyle = postgres AS $$
    SELECT format('timer at %s', t.delay)
$$;

-- Definitions take turns, since several timers make up one trigger function.
CREATE FUNCTION due._lock_timers() RETURNS void
LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(due._lock_id('timers', ''))
$$;

CREATE FUNCTION due._define_timer() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM due._handler(new.handler);
    new.since_column := nullif(btrim(new.since_column), '');
    new.timezone := due._zone(nullif(btrim(new.timezone), ''));
    PERFORM due._refuse('handler', new.handler, CASE
        WHEN (new.delay BETWEEN '-100 years' AND '100 years') IS NOT TRUE
          OR date_trunc('day', new.delay) NOT BETWEEN '-100 years' AND '100 years'
          OR date_trunc('month', new.delay) NOT BETWEEN '-100 years' AND '100 years' THEN
            format('delay is %L; give an interval within 100 years, such as ''30 minutes''', new.delay)
        WHEN new.delay < '0' AND new.since_column IS NULL THEN
            format('delay is %L; only a timer with a since_column can be due before the moment it counts from', new.delay) END);
    RETURN new;
END $$;

CREATE TRIGGER define BEFORE INSERT OR UPDATE OF handler, delay, since_column, timezone ON due.timers
    FOR EACH ROW EXECUTE FUNCTION due._define_timer();

CREATE FUNCTION due._refuse_unfit_timer(t due.timers, h due.handlers) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM due._refuse('handler', h.name, due._timer_label(t) || ': ' || (due._timer_flaw(t, h)).flaw);
    IF h.kind = 'cancel' AND (SELECT count(*) FROM due.timers WHERE handler = h.name) > 1 THEN
        PERFORM due._refuse('handler', h.name, format(
            'a cancel handler may have only one timer; change it with UPDATE due.timers SET delay = ... WHERE handler = %L', h.name));
    END IF;
    PERFORM due._refuse('handler', h.name, due._trigger_owner_flaw(h._target));
END $$;

CREATE FUNCTION due._trigger_owner_flaw(target text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('the trigger runs as the owner of due; first run GRANT USAGE ON SCHEMA %s TO %s', relnamespace::regnamespace, proowner::regrole)
    FROM pg_catalog.pg_class c, pg_catalog.pg_proc p
    WHERE c.oid = to_regclass(target) AND p.oid = 'due._write_trigger_functions'::regproc
      AND NOT has_schema_privilege(proowner, relnamespace, 'USAGE')
$$;

CREATE FUNCTION due._apply_timer() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    h due.handlers := due._handler(new.handler);
BEGIN
    PERFORM due._lock_timers();
    PERFORM due._refuse_unfit_timer(new, h);
    PERFORM due._install_timers(h._target);

    IF new.handler <> old.handler THEN
        PERFORM due._install_timers(_target) FROM due.handlers WHERE name = old.handler;
        PERFORM due._delete_timer_tasks(ARRAY[new._id], NULL, 'its timer was given to another handler');
        PERFORM due._show_timer_problem(old.handler);
    ELSIF TG_OP = 'UPDATE' AND (new.delay::text, new.since_column, new.timezone) IS DISTINCT FROM (old.delay::text, old.since_column, old.timezone) THEN
        IF (new.since_column, new.timezone) IS DISTINCT FROM (old.since_column, old.timezone) AND new.since_column IS NOT NULL THEN
            PERFORM due._realign(new, h);
        ELSIF old.since_column IS NOT NULL AND new.since_column IS NULL THEN
            -- The task was made when its row came under the timer.
            UPDATE due.tasks SET _since = created_at WHERE _timer = new._id;
        END IF;
        UPDATE due.tasks SET run_at = due._deadline(_since, new.delay, new.timezone)
        WHERE _timer = new._id AND handler = new.handler AND _daemon IS NULL
          AND coalesce(_set_for, run_at) <> due._deadline(_since, new.delay, new.timezone);
    END IF;
    PERFORM due._examine_timers(h._target, false);
    RETURN NULL;
END $$;

CREATE TRIGGER apply AFTER INSERT OR UPDATE OF handler, delay, since_column, timezone ON due.timers
    FOR EACH ROW EXECUTE FUNCTION due._apply_timer();

CREATE FUNCTION due._remove_timer() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target text;
BEGIN
    PERFORM due._lock_timers();
    -- The handler may be gone too, so the table is the one whose function still names this timer.
    SELECT _target INTO target FROM due.timers JOIN due.handlers ON name = handler WHERE due._was_installed(old._id, _target) LIMIT 1;
    PERFORM due._install_timers(target);
    PERFORM due._delete_timer_tasks(ARRAY[old._id], NULL, 'its timer was deleted');
    DELETE FROM due._misses WHERE timer = old._id;
    PERFORM due._show_timer_problem(old.handler);
    RETURN NULL;
END $$;

CREATE TRIGGER remove AFTER DELETE ON due.timers
    FOR EACH ROW EXECUTE FUNCTION due._remove_timer();

CREATE FUNCTION due._remove_all_timers() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM due.timers;
    RETURN NULL;
END $$;

CREATE TRIGGER remove_all BEFORE TRUNCATE ON due.timers
    FOR EACH STATEMENT EXECUTE FUNCTION due._remove_all_timers();

-- True if the handler's keys now name other rows. Following a rename is no such change.
CREATE FUNCTION due._keys_changed(was due.handlers, h due.handlers) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN was._target = h._target THEN due._is_another_key(was, h._key_name, h._key_number)
                ELSE to_regclass(was._target) IS NOT NULL END
$$;

CREATE FUNCTION due._follow_handler() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    timers integer[] := ARRAY(SELECT _id FROM due.timers WHERE handler = new.name);
BEGIN
    IF timers = '{}' THEN
        RETURN NULL;
    END IF;
    PERFORM due._lock_timers();
    PERFORM due._refuse_unfit_timer(t, new) FROM due.timers t WHERE handler = new.name;
    PERFORM due._install_timers(target) FROM (SELECT old._target UNION SELECT new._target) AS touched (target);
    IF due._keys_changed(old, new) THEN
        PERFORM due._delete_timer_tasks(timers, NULL, 'its handler has another target or key_column');
    END IF;
    IF due._keys_changed(old, new) OR (new.when_status <@ old.when_status OR old.when_status IS NULL) IS NOT TRUE THEN
        RAISE NOTICE 'handler "%": rows that only now come under its timers have no task', new.name
            USING HINT = 'due.backfill arms them.';
    END IF;
    PERFORM due._examine_timers(new._target, false);
    RETURN NULL;
END $$;

CREATE TRIGGER follow_with_timers AFTER UPDATE ON due.handlers FOR EACH ROW
    WHEN ((new.kind, new._target, new.key_column, new.status_column, new.when_status)
          IS DISTINCT FROM (old.kind, old._target, old.key_column, old.status_column, old.when_status))
    EXECUTE FUNCTION due._follow_handler();
