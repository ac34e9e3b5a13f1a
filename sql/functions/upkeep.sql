-- Housekeeping that any daemon may do at any time.

-- The daemon calls this about once a second.
CREATE FUNCTION due._upkeep() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
BEGIN
    PERFORM due._release_stranded();
    PERFORM due._tend_timers();
    PERFORM due._show_problems();
END $$;

-- Deletes one portion of what has outlived its use, and says whether there may be more.
CREATE FUNCTION due._prune() RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    portion constant integer := 5000;
    cutoff  timestamptz := now() - (SELECT retention FROM due.settings);
    old     bigint;
    lapsed  bigint;
BEGIN
    DELETE FROM due.history WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM due.history WHERE outcome <> 'dead' AND finished_at < cutoff
        ORDER BY finished_at LIMIT portion FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS old = ROW_COUNT;

    DELETE FROM due._idempotency WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM due._idempotency WHERE lapses_at < now()
        ORDER BY lapses_at LIMIT portion FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS lapsed = ROW_COUNT;
    RETURN portion IN (old, lapsed);
END $$;

-- A task can commit just after its handler was deleted. It ends dead, where it can be seen and replayed.
CREATE FUNCTION due._bury_orphans(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    h due.handlers;
BEGIN
    h.name := name;
    h.record_done := true;
    h.idempotency_window := '0';
    PERFORM due._settle(h, ARRAY(
        SELECT ROW(ctid, id, run_at, attempt, key, 'dead', 'its handler was deleted', NULL, NULL)::due._run
        FROM due.tasks
        WHERE handler = h.name AND _daemon IS NULL AND _held IS NULL
          AND NOT EXISTS (SELECT FROM due.handlers known WHERE known.name = h.name)
        LIMIT 5000 FOR UPDATE SKIP LOCKED), true);
END $$;

CREATE FUNCTION due._keep_one_settings_row() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE restrict_violation USING MESSAGE = 'due.settings must keep its one row; change it with UPDATE';
END $$;

CREATE TRIGGER keep_one_row BEFORE DELETE OR TRUNCATE ON due.settings
    FOR EACH STATEMENT EXECUTE FUNCTION due._keep_one_settings_row();
