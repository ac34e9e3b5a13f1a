-- Topics: publishing, and the rules for subscriptions.

CREATE FUNCTION due.publish(topic text, key anycompatible DEFAULT NULL::text, payload jsonb DEFAULT '{}',
                            idempotency_key text DEFAULT NULL)
RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    -- The cast runs with the caller's rights, since a type of the caller's may bring its own.
    RETURN due._publish(topic, key::pg_catalog.text, payload, idempotency_key);
END $$;

COMMENT ON FUNCTION due.publish IS 'Adds one task for each handler that subscribes to the topic, and returns how many.';

CREATE FUNCTION due._publish(name text, key text, payload jsonb, idempotency_key text) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added integer;
BEGIN
    name := btrim(name);
    IF name IS NULL OR name = '' OR name LIKE 'due.%' THEN
        PERFORM due._refuse('topic', name, 'give a name that does not start with "due.", which is kept for outcomes');
    END IF;
    INSERT INTO due.tasks (handler, key, run_at, payload, idempotency_key, cause)
    SELECT s.handler, _publish.key, now() + s.delay, coalesce(_publish.payload, '{}'), _publish.idempotency_key,
           jsonb_build_object('topic', s.topic, 'task_id', NULL, 'outcome', NULL, 'detail', NULL, 'result', NULL)
    FROM due.subscriptions s WHERE s.topic = name COLLATE "C" ORDER BY s.handler;
    GET DIAGNOSTICS added = ROW_COUNT;
    RETURN added;
END $$;

-- Refuses if a task of this handler could lead, by outcomes and fallbacks, to another of the same.
CREATE FUNCTION due._refuse_loop(start text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    reached text[] := '{}';
    paths   text[] := ARRAY[start];
    front   text[] := ARRAY[start];
BEGIN
    -- Two transactions could each add half of a loop. The second waits here, and fails if its snapshot is too old to see the first.
    UPDATE due.settings SET retention = retention WHERE _only_row;
    WHILE front IS NOT NULL LOOP
        SELECT array_agg(next), array_agg(path) INTO front, paths FROM (
            SELECT DISTINCT ON (next) next, path || ' -> ' || next AS path
            FROM unnest(front, paths) AS step (name, path), LATERAL (
                SELECT handler FROM due.subscriptions WHERE topic = ANY (due._outcome_topics(step.name))
                UNION SELECT fallback FROM due.handlers h WHERE h.name = step.name COLLATE "C" AND fallback IS NOT NULL) AS edge (next)
            WHERE next <> ALL (reached)) AS steps;
        PERFORM due._refuse('handler', start, 'this would close the loop ' || paths[array_position(front, start)]
                                              || '; for recurring work use due.schedules');
        reached := reached || front;
    END LOOP;
END $$;

CREATE FUNCTION due._define_subscription() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known text[];
BEGIN
    new.topic := btrim(new.topic);
    PERFORM due._handler(new.handler);
    IF new.topic LIKE 'due.%' AND new.topic <> 'due.dead'
       AND NOT EXISTS (SELECT FROM due.handlers WHERE name = substring(new.topic FROM E'^due\\.(.*)\\.[a-z]+$')
                                                  AND new.topic = ANY (due._outcome_topics(name))) THEN
        known := ARRAY(SELECT unnest(due._outcome_topics(name)) FROM due.handlers) || 'due.dead'::text;
        PERFORM due._refuse('topic', new.topic, 'this is not due.<handler>.<outcome> or due.dead' || due._did_you_mean(new.topic, known));
    END IF;
    PERFORM due._refuse('topic', new.topic, CASE
        WHEN octet_length(new.topic) NOT BETWEEN 1 AND 512 THEN 'give a name of 1 to 512 bytes'
        WHEN new.delay NOT BETWEEN '0' AND '100 years' THEN format('delay is %s; give 0 to 100 years', new.delay) END);
    RETURN new;
END $$;

CREATE FUNCTION due._check_subscription() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM due._refuse_loop(new.handler);
    RETURN NULL;
END $$;

CREATE FUNCTION due._rename_outcome_topics() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE due.subscriptions SET topic = (due._outcome_topics(new.name))[array_position(due._outcome_topics(old.name), topic)]
    WHERE topic = ANY (due._outcome_topics(old.name));
    RETURN NULL;
END $$;

CREATE TRIGGER rename_topics AFTER UPDATE OF name ON due.handlers
    FOR EACH ROW WHEN (new.name <> old.name) EXECUTE FUNCTION due._rename_outcome_topics();
CREATE TRIGGER define BEFORE INSERT OR UPDATE ON due.subscriptions
    FOR EACH ROW EXECUTE FUNCTION due._define_subscription();
CREATE TRIGGER refuse_loop AFTER INSERT OR UPDATE ON due.subscriptions
    FOR EACH ROW WHEN (new.topic LIKE 'due.%') EXECUTE FUNCTION due._check_subscription();
