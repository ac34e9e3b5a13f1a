-- The text of the trigger function that each table with timers gets. It names only the columns that
-- its timers read. Nothing in the catalog depends on those columns, so the application may alter them
-- freely. The timers are part of the text, which no snapshot can hide.
--
-- PL/pgSQL sets each expression up anew in every transaction that reaches it, at a cost that grows
-- with its length. So the function keeps to plain variables, and branches before it computes.

-- An expression that reads a column also names the table. That has it planned anew after
-- ALTER TABLE, where it would otherwise fail on the column's old type. The planner drops the test.
CREATE FUNCTION due._tied_to(target text, expression text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('(CASE WHEN %L::regclass IS NOT NULL THEN %s END)', target, expression)
$$;

-- The template once for each timer, whose id is %1$s, joined by "glue".
CREATE FUNCTION due._for_each_timer(timers due.timers[], template text, glue text DEFAULT ' ') RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(format(template, _id), glue) FROM unnest(timers)
$$;

-- The code that reads the row for timers that read it alike. It cannot fail, and writes
-- nothing unless a timer is broken, so its subtransaction takes no transaction id.
CREATE FUNCTION due._reading_source(timers due.timers[], h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    before    record := due._timer_terms(timers[1], h, 'old.');
    after     record := due._timer_terms(timers[1], h, 'new.');
    ours      text := format('TG_RELID = %L::regclass', h._target);
    old_row   text := format('IF TG_OP <> ''INSERT'' THEN old_key := %s; old_since := %s; END IF;',
                             due._tied_to(h._target, before.key), due._tied_to(h._target, before.since));
    type_test text;
BEGIN
    IF due._is_partitioned(h._target) THEN
        ours := format('pg_partition_root(TG_RELID) = pg_partition_root(%L)', h._target);
        old_row := format('old_key := CASE WHEN TG_OP = ''INSERT'' THEN %s ELSE %s END; old_since := due._join_move(%s, TG_OP, old_key, %s);',
                          due._tied_to(h._target, after.key), before.key, timers[1]._id, due._tied_to(h._target, before.since));
    END IF;
    IF timers[1].since_column IS NOT NULL THEN
        type_test := format('IF NOT %s THEN RAISE ''its since_column is of a type that it cannot read''; END IF;',
                            due._tied_to(h._target, after.fits));
    END IF;
    RETURN format($sql$
    BEGIN
        IF (%2$s) IS NOT TRUE THEN
            RETURN NULL; -- Another table has taken this one's name.
        END IF;
        %3$s
        %4$s
        since := %5$s;
        IF since IS NOT NULL THEN
            key_%1$s := %6$s;
        ELSE
            reason := CASE WHEN TG_OP = 'DELETE' THEN 'the row was deleted' ELSE %7$s END;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        since := NULL;
        old_since := NULL;
        %8$s
    END;$sql$, timers[1]._id, ours, type_test, old_row, due._tied_to(h._target, after.since), due._tied_to(h._target, after.key),
        due._tied_to(h._target, after.reason), due._for_each_timer(timers, 'PERFORM due._miss(%s, SQLERRM);'));
END $$;

-- The code that acts on what was read. It moves tasks, and notes those to add and to withdraw.
CREATE FUNCTION due._following_source(timers due.timers[], h due.handlers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids    integer[] := ARRAY(SELECT _id FROM unnest(timers));
    shared boolean := due._key_is_deferrable(h);
    -- An updated row may find a task left over, and so may a new one whose partition was truncated unseen.
    fresh  text := CASE WHEN due._is_partitioned(h._target) THEN 'false' ELSE 'TG_OP = ''INSERT''' END;
    moves  text;
    leave  text;
BEGIN
    SELECT string_agg(format('since_%s := due._move(%s);', t._id, w), ' '),
           string_agg(format(E'\n        PERFORM due._disarm(ARRAY[_timer], ARRAY[old_key], reason, id) FROM due._task_before(%s) WHERE id IS NOT NULL;', w), '')
    INTO moves, leave
    FROM unnest(timers) AS t,
         due._write_source(t, 'old_key', 'old_since', 'key_' || ids[1], 'since',
                           CASE WHEN shared THEN 'TG_OP <> ''INSERT'' AND age(old.xmin) > 0' ELSE 'false' END) AS w;

    IF shared THEN
        fresh := 'old_since IS NULL'; -- Any other task under the key is another row's, so a row that leaves takes only its own.
    ELSE
        leave := format($sql$
        IF old_key <> left_key OR reason <> left_reason THEN
            unused := due._disarm(leaving, ARRAY[left_key], left_reason);
            leaving := NULL;
        END IF;
        leaving := leaving || %L::integer[];
        left_key := old_key;
        left_reason := reason;$sql$, ids);
    END IF;
    RETURN format($sql$
    IF since IS NOT NULL THEN
        IF %s THEN
            %s
        ELSE
            %s
        END IF;
    ELSIF old_since IS NOT NULL THEN%s
    ELSIF TG_OP = 'TRUNCATE' THEN
        unused := due._disarm(%L, NULL, 'the table was truncated');
    END IF;
$sql$, fresh, due._for_each_timer(timers, 'since_%s := since;'), moves, leave, ids);
END $$;

-- The code that lets an UPDATE through at once, if it changes none of these columns.
CREATE FUNCTION due._shortcut_source(target text, columns text[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format($sql$
    IF TG_OP = 'UPDATE' THEN
        BEGIN
            IF %s THEN
                RETURN NULL;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            NULL; -- The timer whose column it is says so below.
        END;
    END IF;
$sql$, due._tied_to(target, format('record_image_eq(ROW(%s), ROW(%s))', string_agg(due._field('old.', name), ', ' ORDER BY name),
                                   string_agg(due._field('new.', name), ', ' ORDER BY name))))
    FROM (SELECT DISTINCT unnest(columns) COLLATE "C") AS watched (name)
$$;

-- A row's timers nearly always start and end together, so they share one INSERT and one DELETE.
CREATE FUNCTION due._trigger_source(target text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    alike   record;
    working due.timers[];
    columns text[];
    tasks   text[];
    blocks  text;
    broken  text;
BEGIN
    FOR alike IN
        SELECT array_agg(t ORDER BY (t)._id) AS timers, min((t)._id) AS first, (array_agg(h))[1] AS h, flaw, terms
        FROM (SELECT t, h, flaw, CASE WHEN flaw IS NULL THEN to_jsonb(due._timer_terms(t, h, '')) END AS terms
              FROM due._timers_on(target), due._timer_flaw(t, h)) AS timer
        GROUP BY flaw, terms ORDER BY first
    LOOP
        IF alike.flaw IS NOT NULL THEN
            broken := concat(broken, string_agg(format(E'\n    PERFORM due._miss(%s, %L);', _id, alike.flaw), '')) FROM unnest(alike.timers);
            CONTINUE;
        END IF;
        working := working || alike.timers;
        columns := columns || ARRAY(SELECT jsonb_array_elements_text(alike.terms -> 'columns'));
        tasks := tasks || ARRAY(SELECT format('(%s)', due._task_source(t, 'key_' || alike.first, 'since_' || t._id)) FROM unnest(alike.timers) AS t);
        blocks := concat(blocks, due._reading_source(alike.timers, alike.h), due._following_source(alike.timers, alike.h));
    END LOOP;

    IF working IS NULL THEN
        RETURN format(E'\nBEGIN%s\n    RETURN NULL;\nEND\n', broken);
    END IF;
    RETURN format($sql$
DECLARE
    old_key text; old_since timestamptz; since timestamptz; reason text;
    leaving integer[]; left_key text; left_reason text;
    %s
    unused boolean; -- An assignment costs a fraction of PERFORM.
BEGIN%s%s%s
    IF leaving IS NOT NULL THEN
        unused := due._disarm(leaving, ARRAY[left_key], left_reason);
    END IF;
    IF coalesce(%s) IS NOT NULL THEN
        %s;
    END IF;
    RETURN NULL;
END
$sql$, due._for_each_timer(working, 'key_%1$s text; since_%1$s timestamptz;'), broken, due._shortcut_source(target, columns), blocks,
        due._for_each_timer(working, 'since_%s', ', '), due._arm_statement('timer', 'VALUES ' || array_to_string(tasks, ', ')));
END $$;

-- Tells a row that moved to another partition from one that was deleted. It reads the table, which
-- may run its owner's code, so unlike the main function it has only the rights of the writer.
-- It takes the key's operator without the cast, which would rule out the index once the column's type changed.
CREATE FUNCTION due._probe_source(target text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format($sql$
BEGIN
    PERFORM set_config('due.key_remains', EXISTS (SELECT FROM %s AS remaining WHERE %s)::text, true);
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    PERFORM set_config('due.key_remains', 'false', true);
    RETURN NULL;
END
$sql$, to_regclass(target), coalesce(
        (SELECT concat_ws(' ', due._field('remaining.', name), substring(equals FROM '^.* (OPERATOR[(].*)$'), due._field('old.', name))
         FROM (SELECT h FROM due._timers_on(target), due._timer_flaw(t, h) WHERE flaw IS NULL LIMIT 1) AS working, due._target_key(h)),
        'false')) -- With every timer broken there is no key, and nobody reads the answer.
$$;
