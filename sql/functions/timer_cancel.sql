-- The trigger costs more per row than a cancel does, so a cancel tells the timers of its rows as a set.

-- Wraps a cancel's UPDATE in a statement that also follows it, and gives the number of rows. The statement
-- stays as it is if the timers need nothing. Null leaves the work, if there is any, to the trigger.
CREATE FUNCTION due._with_timers(h due.handlers, statement text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    spent    text := current_setting('due.spent_timer', true); -- see due._skip_stale
    timer    record;
    id       integer;
    terms    record;
    key      record;
    returned text[];
    followed text[];
BEGIN
    FOR timer IN SELECT * FROM due._timers_on(h._target) LOOP
        id := (timer.t)._id;
        CONTINUE WHEN (timer.t).handler = h.name AND id::text = spent;
        BEGIN
            terms := due._timer_terms(timer.t, timer.h, '');
            key := due._target_key(timer.h);
        EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
            RETURN NULL;
        END;
        -- A subquery still sees the row as it was.
        returned := returned || format(
            '%2$s AS _key%1$s, %3$s AS _since%1$s, CASE WHEN %3$s IS NOT NULL THEN '
            '(SELECT %3$s FROM %4$s AS _before WHERE _before.%6$s %4$s.%5$I::%7$s LIMIT 1) END AS _was%1$s',
            id, terms.key, terms.since, h._target, key.name, key.equals, key.type);
        followed := followed || format(
            'due._follow_cancel(%1$s, %2$L, pg_catalog.array_agg(_key%1$s) FILTER (WHERE _was%1$s IS NULL), '
            'pg_catalog.array_agg(%3$s) FILTER (WHERE _since%1$s IS NOT NULL AND _since%1$s IS DISTINCT FROM _was%1$s))',
            id, format('status is %L', h.set_status),
            due._write_source(timer.t, '_key' || id, '_was' || id, '_key' || id, '_since' || id, 'false'));
    END LOOP;

    IF NOT FOUND OR NOT due._can_follow_as_set(h) THEN
        RETURN NULL;
    ELSIF returned IS NULL THEN
        RETURN statement;
    END IF;
    -- This follows the rows before the application's AFTER triggers can write them again.
    RETURN format('WITH _cancelled AS (%s RETURNING %s) SELECT count(*), %s FROM _cancelled',
                  statement, array_to_string(returned, ', '), array_to_string(followed, ', '));
END $$;

-- What the application's triggers write is told apart by its depth. What a rule or a function in also_set
-- writes is not, and a parent or a partition may have timers of its own. Only the trigger needs no right to read.
CREATE FUNCTION due._can_follow_as_set(h due.handlers) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN has_table_privilege(h._target, 'SELECT')
       AND NOT (SELECT relhasrules OR relispartition FROM pg_catalog.pg_class WHERE oid = to_regclass(h._target))
       AND NOT EXISTS (SELECT FROM due.timers JOIN due.handlers ON name = handler
                       WHERE _target <> h._target AND pg_partition_root(to_regclass(_target)) = to_regclass(h._target))
       AND NOT EXISTS (SELECT FROM regexp_matches(h.also_set, E'([\\w$]+)"?\\s*\\(', 'g') AS called, LATERAL (
                           SELECT FROM pg_catalog.pg_proc
                           WHERE proname IN (called[1]::name, lower(called[1])::name) AND provolatile = 'v'
                             AND pronamespace <> 'pg_catalog'::regnamespace LIMIT 1) AS volatile);
END $$;

CREATE FUNCTION due._follow_cancel(timer integer, reason text, unarmed text[], writes due._write[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF unarmed IS NOT NULL THEN
        PERFORM due._disarm(ARRAY[timer], unarmed, reason);
    END IF;
    IF writes IS NOT NULL THEN
        EXECUTE due._arm_statement('timer', $sql$
            SELECT timer, handler, key, kept, due._deadline(kept, delay, timezone)
            FROM (SELECT w.*, CASE WHEN old_since IS NULL THEN since ELSE due._move(w) END AS kept FROM unnest($1) AS w) AS moved
            $sql$) USING writes;
    END IF;
END $$;
