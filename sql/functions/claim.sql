-- Work outside the database: claim, commit, deliver, report.

-- Claims up to "most" tasks, and no more than "ahead" beyond the slots that are free.
CREATE FUNCTION due._claim(handler text, revision bigint, queue integer, from_at timestamptz, from_id bigint, most integer,
                           me bigint, claim bigint, slots integer, busy integer, ahead integer, alone boolean,
                           traced boolean DEFAULT false)
RETURNS due._progress LANGUAGE plpgsql AS $$
DECLARE
    started  timestamptz := clock_timestamp();
    gate     record := due._gate(handler, revision, most);
    h        due.handlers := gate.h;
    progress due._progress := gate.refusal;
    picked   record;
    runs     due._run[];
    parents  jsonb;
    claimed  integer;
BEGIN
    IF progress.halt IS NOT NULL THEN
        RETURN progress;
    ELSIF NOT due._is_live(me) THEN
        RETURN due._halt('busy');
    END IF;

    slots := due._hold_slots(handler, me, slots, busy);
    most := least(gate.allowed, slots - busy + ahead);
    IF slots = 0 OR most <= 0 THEN
        progress := due._halt('no slot');
        progress.slots := slots;
        RETURN progress;
    END IF;

    picked := due._pick(h, queue, from_at, from_id, most, started);
    runs := picked.runs;
    progress := picked.progress;
    progress.slots := slots;
    IF runs = '{}' THEN
        progress.took := clock_timestamp() - started;
        RETURN progress;
    END IF;

    runs := due._prepare(h, runs, true, CASE WHEN alone THEN now() + h.timeout END);
    claimed := due._mark_claimed(runs, me, claim);
    PERFORM due._spend_allowance(h, claimed);

    IF claimed < cardinality(runs) THEN
        runs := due._with_answer(runs, 'done', false);
        parents := CASE WHEN traced THEN due._traceparents(runs) END;
        progress.tally := due._tally(h, due._settle(h, runs, false), started, parents);
    ELSIF h.rate_limit IS NULL THEN
        -- If a crash loses this commit, the tasks are delivered once more, which is allowed.
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;
    progress.took := clock_timestamp() - started;
    RETURN progress;
END $$;

CREATE FUNCTION due._mark_claimed(runs due._run[], me bigint, claim bigint) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    claimed integer;
BEGIN
    UPDATE due.tasks SET _daemon = me, _claim = claim, _upserted = NULL, _blocked = NULL
    WHERE ctid = ANY (ARRAY(SELECT (run).tid FROM (SELECT unnest(runs) AS run) AS listed WHERE (run).answer = 'done'));
    GET DIAGNOSTICS claimed = ROW_COUNT;
    RETURN claimed;
END $$;

-- The tasks of a claim. They are read after it commits: the rows can be large, and a daemon
-- that froze while receiving them must not be holding locks.
CREATE FUNCTION due._deliveries(name text, me bigint, claim bigint, alone boolean)
RETURNS TABLE (id bigint, key text, attempt integer, run_at timestamptz, set_for timestamptz, born timestamptz,
               start_by timestamptz, traceparent text, cause jsonb, data jsonb, answer text, detail text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    h    due.handlers := due._handler(name);
    runs due._run[];
BEGIN
    IF h.data IS NULL THEN
        RETURN QUERY
        SELECT t.id, t.key, t.attempt, t.run_at, t.set_for, t.born, least(t.expires_at, t.set_for + h.max_lateness),
               t.traceparent, t.cause, t.payload, NULL, NULL
        FROM due._claimed t WHERE _daemon = me AND _claim = claim;
        RETURN;
    END IF;

    runs := due._gather_data(h, ARRAY(SELECT due._new_run(t.tid, t.id, t.run_at, t.attempt, t.key, NULL)
                                      FROM due._claimed t WHERE _daemon = me AND _claim = claim),
                             CASE WHEN alone THEN now() + h.timeout END);
    RETURN QUERY
    SELECT t.id, t.key, t.attempt, t.run_at, t.set_for, t.born, least(t.expires_at, t.set_for + h.max_lateness),
           t.traceparent, t.cause, coalesce((run).data, 'null'), nullif((run).answer, 'done'), (run).detail
    FROM (SELECT unnest(runs) AS run) AS listed,
         LATERAL (SELECT * FROM due._claimed c WHERE c.tid = (run).tid LIMIT 1) AS t;
END $$;

CREATE VIEW due._claimed AS
SELECT ctid AS tid, id, key, attempt, run_at, coalesce(_set_for, run_at) AS set_for,
       coalesce(_renewed_at, created_at) AS born, expires_at, traceparent, cause, payload, _daemon, _claim
FROM due.tasks;

-- Locks reported tasks whose claims still stand. "postponed" are those that the application has locked.
CREATE FUNCTION due._lock_claimed(me bigint, ids bigint[], claims bigint[], answers text[], details text[], results text[],
                                  delays interval[], OUT runs due._run[], OUT postponed bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- IS NOT DISTINCT FROM keeps the planner on the primary key.
    runs := ARRAY(
        SELECT ROW(t.ctid, r.id, t.run_at, t.attempt, t.key, r.answer, due._one_line(r.detail), due._to_json(r.result), r.delay)::due._run
        FROM (SELECT unnest(ids) AS id, unnest(claims) AS claim, unnest(answers) AS answer,
                     unnest(details) AS detail, unnest(results) AS result, unnest(delays) AS delay) AS r,
             LATERAL (SELECT ctid, run_at, attempt, key FROM due.tasks
                      WHERE id = r.id AND (_daemon, _claim) IS NOT DISTINCT FROM (me, r.claim)
                      FOR UPDATE SKIP LOCKED) AS t);
    IF cardinality(runs) < cardinality(ids) THEN
        postponed := ARRAY(
            SELECT r.id FROM unnest(ids, claims) AS r (id, claim),
                 LATERAL (SELECT FROM due.tasks
                          WHERE id = r.id AND (_daemon, _claim) IS NOT DISTINCT FROM (me, r.claim) LIMIT 1) AS t
            EXCEPT SELECT (unnest(runs)).id);
    END IF;
END $$;

-- A response as JSON if jsonb can hold it, else as a string.
CREATE FUNCTION due._to_json(response text) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN response::jsonb;
EXCEPTION WHEN data_exception OR statement_too_complex THEN
    RETURN to_jsonb(response);
END $$;

-- Records the answers to deliveries. An answer to a claim that was taken over, moved or
-- withdrawn changes nothing.
CREATE FUNCTION due._report(handler text, me bigint, ids bigint[], claims bigint[], answers text[], details text[],
                            results text[], delays interval[], OUT postponed bigint[], OUT tally jsonb)
LANGUAGE plpgsql AS $$
DECLARE
    h      due.handlers;
    locked record;
BEGIN
    SELECT * INTO h FROM due.handlers WHERE name = handler COLLATE "C";
    IF h.ordered THEN
        PERFORM pg_advisory_xact_lock(due._lock_id('turn', handler));
    END IF;
    locked := due._lock_claimed(me, ids, claims, answers, details, results, delays);
    postponed := locked.postponed;
    tally := due._tally(h, due._settle(h, locked.runs, true), NULL);
END $$;
