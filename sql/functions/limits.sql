-- What holds a handler back across all daemons: pausing, concurrency and the rate limit.

CREATE FUNCTION due._lock_id(purpose text, name text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended('pgdue ' || purpose || ' ' || name COLLATE "C", 0)
$$;

CREATE FUNCTION due._halt(reason text, rest interval DEFAULT NULL) RETURNS due._progress
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(0, NULL, NULL, NULL, reason, rest, NULL, NULL, NULL)::due._progress
$$;

-- Opens a batch or a claim: gives the handler and how many tasks it may take, or a refusal.
CREATE FUNCTION due._gate(handler text, revision bigint, most integer,
                          OUT h due.handlers, OUT allowed integer, OUT refusal due._progress)
LANGUAGE plpgsql AS $$
DECLARE
    period due._periods;
BEGIN
    -- Pausing takes this lock too, so the row read next is either paused or stays unpaused to the end.
    IF NOT pg_try_advisory_xact_lock_shared(due._lock_id('pause', handler)) THEN
        refusal := due._halt('busy');
        RETURN;
    END IF;
    SELECT * INTO h FROM due.handlers WHERE name = handler COLLATE "C" AND _revision = revision AND NOT paused;
    IF NOT FOUND THEN
        refusal := due._halt('changed');
        RETURN;
    END IF;

    allowed := most;
    -- These two decide from what earlier batches did, so their batches take turns.
    IF (h.rate_limit IS NOT NULL OR h.ordered) AND NOT pg_try_advisory_xact_lock(due._lock_id('turn', handler)) THEN
        refusal := due._halt('busy');
    ELSIF h.rate_limit IS NOT NULL THEN
        SELECT * INTO period FROM due._periods p WHERE p.handler = h.name AND started_at + h.rate_period > clock_timestamp();
        allowed := least(most, h.rate_limit - coalesce(period.used, 0));
        IF allowed <= 0 THEN
            refusal := due._halt('rate limit', period.started_at + h.rate_period - clock_timestamp());
        END IF;
    END IF;
END $$;

CREATE FUNCTION due._spend_allowance(h due.handlers, actions integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at    timestamptz := clock_timestamp();
    spent integer;
BEGIN
    IF h.rate_limit IS NULL OR actions = 0 THEN
        RETURN;
    END IF;
    INSERT INTO due._periods AS p VALUES (h.name, at, actions)
    ON CONFLICT (handler) DO UPDATE SET
        started_at = CASE WHEN p.started_at + h.rate_period > at THEN p.started_at ELSE at END,
        used       = CASE WHEN p.started_at + h.rate_period > at THEN p.used ELSE 0 END + actions
    RETURNING used INTO spent;

    IF h.pause_at_limit AND spent >= h.rate_limit THEN
        UPDATE due.handlers SET paused = true, braked_at = at WHERE name = h.name;
    END IF;
END $$;

-- Takes one of a handler's places until the transaction ends, if one is free. Null is no limit.
CREATE FUNCTION due._take_place(purpose text, handler text, places integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    FOR place IN 1 .. coalesce(places, 0) LOOP
        IF pg_try_advisory_xact_lock(due._lock_id(purpose || ' ' || place, handler)) THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN places IS NULL;
END $$;

-- Deliveries outlive transactions, so each daemon holds a share of the handler's concurrency and
-- keeps within it by itself. Shares change only with demand, and no claim has to count tasks.
-- Returns the share; "busy" deliveries are under way and stay counted even if it is smaller.
CREATE FUNCTION due._hold_slots(name text, me bigint, wanted integer, busy integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    most    integer := (SELECT concurrency FROM due.handlers h WHERE h.name = _hold_slots.name COLLATE "C");
    mine    integer;
    granted integer;
BEGIN
    FOR locked IN 0 .. 1 LOOP
        SELECT coalesce(sum(slots) FILTER (WHERE daemon = me), 0),
               greatest(0, least(wanted, most - coalesce(sum(slots) FILTER (WHERE daemon <> me), 0)))
        INTO mine, granted
        FROM due._runners WHERE handler = name COLLATE "C";
        IF greatest(granted, busy) = mine THEN
            RETURN granted;
        ELSIF greatest(granted, busy) < mine THEN
            EXIT;
        ELSIF locked = 0 AND NOT pg_try_advisory_xact_lock(due._lock_id('slots', name)) THEN
            RETURN least(granted, mine);
        END IF;
    END LOOP;

    INSERT INTO due._runners (handler, daemon, slots) VALUES (name, me, greatest(granted, busy))
    ON CONFLICT (handler, daemon) DO UPDATE SET slots = excluded.slots;
    RETURN granted;
END $$;
