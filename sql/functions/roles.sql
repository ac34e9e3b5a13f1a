CREATE FUNCTION due.allow(role text, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grantee regrole := coalesce(to_regrole(quote_ident(role)), to_regrole(quote_ident(lower(btrim(role)))));
    writable constant text := 'key, run_at, payload, priority, expires_at, traceparent';
BEGIN
    level := lower(btrim(level));
    PERFORM due._refuse('role', role, CASE
        WHEN grantee IS NULL THEN 'there is no such role'
            || due._did_you_mean(role, ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname !~ '^pg_'))
        WHEN (level IN ('read', 'enqueue', 'admin')) IS NOT TRUE THEN format('level is %L; give read, enqueue or admin', level)
        WHEN NOT has_schema_privilege('due', 'USAGE WITH GRANT OPTION') THEN 'only the owner of the schema due can give rights in it' END);

    EXECUTE format('GRANT USAGE ON SCHEMA due TO %s', grantee);
    EXECUTE format('GRANT SELECT ON ALL TABLES IN SCHEMA due TO %s', grantee);
    EXECUTE format('GRANT EXECUTE ON FUNCTION due.explain, due._status, due._heads, due._priorities, due._blocked, '
                   'due._count_queued, due._count_held TO %s', grantee);

    IF level = 'enqueue' THEN
        -- Column by column, so that what is read only stays so.
        EXECUTE format('GRANT INSERT (handler, idempotency_key, %1$s), UPDATE (%1$s), DELETE, TRUNCATE ON due.tasks TO %2$s',
                       writable, grantee);
        EXECUTE format('GRANT EXECUTE ON FUNCTION due.enqueue, due._first_with_idempotency, due.schedule, due._upsert, '
                       'due.publish, due._publish TO %s', grantee);
    ELSIF level = 'admin' THEN
        EXECUTE format('GRANT INSERT, UPDATE, DELETE, TRUNCATE ON ALL TABLES IN SCHEMA due TO %s', grantee);
        EXECUTE format('GRANT USAGE, SELECT ON ALL SEQUENCES IN SCHEMA due TO %s', grantee);
        EXECUTE format('GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA due TO %s', grantee);
    END IF;
END $$;

COMMENT ON FUNCTION due.allow IS 'Grants a role read, enqueue or admin rights in the schema due.';
