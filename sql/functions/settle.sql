-- Turning answers into changes of state. Every task that leaves a batch or a claim passes here.
--
--   done, skipped   finished
--   dead, expired   finished, or handed to the fallback
--   failed          retried after the backoff; dead once out of attempts
--   lost            its daemon died: charged, and retried after the given delay
--   later           retried after the given delay or the backoff, uncharged
--   again           not tried, because of a lock or a shutdown: retried soon, uncharged

CREATE FUNCTION due._backoff(h due.handlers, attempt integer) RETURNS interval
LANGUAGE sql AS $$
    -- In logarithms, the power cannot overflow before max_backoff cuts it.
    SELECT least(h.backoff * exp(least((attempt - 1) * ln(h.backoff_factor),
                                       ln(extract(epoch FROM h.max_backoff) + 1e-6) - ln(extract(epoch FROM h.backoff) + 1e-6),
                                       40)),
                 h.max_backoff) * (0.9 + 0.2 * random())
$$;

CREATE FUNCTION due._with_error(errors jsonb, attempt integer, message text, at timestamptz) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN jsonb_array_length(errors) >= 100 THEN errors - 0 ELSE coalesce(errors, '[]') END
           || jsonb_build_object('attempt', attempt, 'at', at, 'message', message)
$$;

-- Puts unfinished tasks back in a queue.
CREATE FUNCTION due._requeue(h due.handlers, runs due._run[], at timestamptz) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    UPDATE due.tasks t SET
        _daemon    = NULL,
        _claim     = NULL,
        _blocked   = nullif(r.answer = 'again', false),
        _crashes   = CASE WHEN r.answer = 'lost' THEN least(coalesce(_crashes, 0) + 1, 100) ELSE _crashes END,
        attempt    = CASE WHEN handed_over THEN 0 ELSE t.attempt + charged::integer END,
        last_error = CASE WHEN charged OR handed_over THEN r.detail ELSE last_error END,
        _errors    = CASE WHEN charged OR handed_over THEN due._with_error(_errors, t.attempt + 1, r.detail, at)
                          ELSE _errors END,
        handler    = CASE WHEN handed_over THEN h.fallback ELSE handler END,
        expires_at = CASE WHEN NOT handed_over THEN expires_at END,
        _upserted  = CASE WHEN NOT handed_over THEN _upserted END,
        -- Setting this is what tells a retry from a move by the application.
        _set_for   = CASE WHEN handed_over THEN at ELSE coalesce(_set_for, t.run_at) END,
        run_at     = CASE WHEN handed_over THEN at
                          WHEN r.answer = 'again' AND r.delay = '0' THEN t.run_at
                          -- A wait that would outlast the task ends when the task does.
                          ELSE least(expires_at, coalesce(_set_for, t.run_at) + h.max_lateness, at + CASE r.answer
                              WHEN 'failed' THEN greatest(r.delay, due._backoff(h, t.attempt + 1))
                              WHEN 'later' THEN coalesce(nullif(r.delay, '0'), due._backoff(h, 1))
                              -- The longer a lock has been in the way, the less often it is tried.
                              ELSE coalesce(r.delay, least('1 second', '20 ms' + (at - coalesce(_set_for, t.run_at)) / 4))
                          END) END
    FROM (SELECT (run).*, (run).answer IN ('failed', 'lost') AS charged, (run).answer IN ('dead', 'expired') AS handed_over
          FROM (SELECT unnest(runs) AS run) AS listed) AS r
    WHERE t.ctid = r.tid;
END $$;

-- Moves tasks to history. Returns the ids that due._follow_up has work for.
CREATE FUNCTION due._finish(h due.handlers, runs due._run[], attempted boolean, at timestamptz) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    followed boolean := due._is_followed(h);
    ids      bigint[];
BEGIN
    -- A copy and a delete cost less than DELETE ... RETURNING, which would store every row on the way.
    WITH recorded AS (
        INSERT INTO due.history (id, run_at, created_at, finished_at, attempt, priority, handler, key, outcome, detail,
                                 result, errors, payload, expires_at, idempotency_key, traceparent, last_error, cause,
                                 _renewed_at, _origin, _timer, _since)
        SELECT id, coalesce(_set_for, run_at), created_at, at,
               attempt + (answer IN ('done', 'dead') OR attempted AND answer = 'skipped')::integer,
               priority, handler, key, answer, detail, result,
               CASE WHEN answer = 'dead' THEN due._with_error(_errors, attempt + 1, detail, at) ELSE coalesce(_errors, '[]') END,
               payload, expires_at, idempotency_key, traceparent, CASE WHEN answer = 'dead' THEN detail ELSE last_error END, cause,
               _renewed_at, _origin, _timer, _since
        FROM (SELECT (run).tid, (run).answer, (run).detail, CASE WHEN attempted THEN (run).data END AS result
              FROM (SELECT unnest(runs) AS run) AS listed OFFSET 0) AS r
        JOIN due.tasks t ON t.ctid = r.tid
        WHERE h.record_done OR answer <> 'done' OR followed OR idempotency_key IS NOT NULL
        RETURNING CASE WHEN followed OR idempotency_key IS NOT NULL THEN id END AS id)
    SELECT array_agg(id) INTO ids FROM recorded WHERE id IS NOT NULL;

    DELETE FROM due.tasks WHERE ctid = ANY (ARRAY(SELECT (unnest(runs)).tid));
    RETURN ids;
END $$;

-- "attempted" says that the answers are an action's. Otherwise they are the status check's, and
-- the handler's work inside the database is still to do for those that are 'done'.
-- Returns the runs with the answers that took effect.
CREATE FUNCTION due._settle(h due.handlers, runs due._run[], attempted boolean) RETURNS due._run[]
LANGUAGE plpgsql AS $$
DECLARE
    at        timestamptz := clock_timestamp();
    final     text[] := CASE WHEN h.fallback IS NULL THEN '{done,skipped,dead,expired}' ELSE '{done,skipped}' END;
    finishing due._run[] := runs;
    requeued  due._run[] := '{}';
    acting    due._run[];
    followed  bigint[];
BEGIN
    IF runs = '{}' THEN
        RETURN runs;
    END IF;

    -- The triggers on due.tasks are for the application's writes.
    PERFORM set_config('due.settling', 'on', true);
    IF EXISTS (SELECT FROM (SELECT unnest(runs) AS run) AS listed WHERE (run).answer <> ALL (final)) THEN
        SELECT coalesce(array_agg(run) FILTER (WHERE (run).answer = ANY (final)), '{}'),
               coalesce(array_agg(run) FILTER (WHERE (run).answer <> ALL (final)), '{}')
        INTO finishing, requeued
        FROM (SELECT CASE WHEN (run).answer = 'failed' AND (run).attempt + 1 >= h.max_attempts
                          THEN due._answered(run, 'dead') ELSE run END AS run
              FROM (SELECT unnest(runs) AS run) AS listed) AS judged;
        PERFORM due._requeue(h, requeued, at);
        IF h.ordered AND h.fallback IS NOT NULL THEN
            PERFORM due._release_keys(h.name, ARRAY(SELECT (unnest(requeued)).key));
        END IF;
    END IF;
    IF finishing <> '{}' THEN
        followed := due._finish(h, finishing, attempted, at);
    END IF;
    PERFORM set_config('due.settling', '', true);

    IF NOT attempted THEN
        acting := due._with_answer(finishing, 'done');
        IF acting <> '{}' AND h.kind = 'cancel' THEN
            PERFORM due._cancel(h, acting);
        END IF;
        IF acting <> '{}' AND h._call IS NOT NULL THEN
            PERFORM due._call(h, acting, at);
        END IF;
    END IF;

    IF followed IS NOT NULL THEN
        PERFORM due._follow_up(h, followed, at);
    END IF;
    RETURN finishing || requeued;
END $$;
