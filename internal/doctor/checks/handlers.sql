WITH ranked AS MATERIALIZED (
    SELECT h, s.lag, s.dead, reported, served,
           -- The likeliest to be broken come first, then those that no daemon watches.
           row_number() OVER (ORDER BY reported IS NULL, s.due = 0, served, h.name) <= @try::integer AS tried
    FROM due.handlers h JOIN due._status(1) s ON s.handler COLLATE "C" = h.name, LATERAL (
        SELECT CASE WHEN NOT starts_with(h.problem, 'timer at ') THEN h.problem END AS reported, -- timers have their own check
               (s.last_seen > now() - @lease::interval) IS TRUE AS served) AS said
), examined AS MATERIALIZED (
    -- The column problem is only as new as the last daemon's word, but trying a handler afresh takes milliseconds.
    SELECT (h).*, CASE WHEN tried THEN due._problem(h) END AS found, lag, dead, reported, served, tried FROM ranked
), broken AS MATERIALIZED (
    -- Looked up in the catalog, since to_regclass fails on a schema that this role may not use.
    SELECT examined.*, target.oid AS table_id, target.relnamespace, target.relrowsecurity, callee.oid AS function_id, callee.pronamespace
    FROM examined
    LEFT JOIN pg_class target
           ON target.relname = (parse_ident(_target))[2]::name AND target.relnamespace = to_regnamespace(quote_ident((parse_ident(_target))[1]))
    LEFT JOIN pg_proc callee
           ON callee.proname = (parse_ident(_call, false))[2]::name
          AND callee.pronamespace = to_regnamespace(quote_ident((parse_ident(_call, false))[1]))
    WHERE coalesce(found, reported) IS NOT NULL
), findings (name, level, message, sql) AS (
    SELECT name, 'fault', format('%s cannot run: %s', name, coalesce(found, reported)), coalesce(string_agg(DISTINCT mend, E'\n'), '')
    FROM broken LEFT JOIN LATERAL (
        SELECT format('GRANT USAGE ON SCHEMA %s TO %I;', schema::regnamespace, current_user)
        FROM unnest(ARRAY[relnamespace, pronamespace]) AS schema WHERE NOT has_schema_privilege(schema, 'USAGE')
        UNION ALL
        SELECT format('GRANT %s ON %s TO %I;', privilege, _target, current_user)
        FROM unnest(ARRAY['SELECT', CASE kind WHEN 'cancel' THEN 'UPDATE' END]) AS privilege
        WHERE NOT has_table_privilege(table_id, privilege)
        UNION ALL
        SELECT format('GRANT EXECUTE ON FUNCTION %s TO %I;', function_id::regprocedure, current_user)
        WHERE NOT has_function_privilege(function_id, 'EXECUTE')
        UNION ALL
        SELECT format('ALTER ROLE %I BYPASSRLS;', current_user) WHERE relrowsecurity AND row_security_active(table_id)
        UNION ALL
        SELECT format('CREATE INDEX CONCURRENTLY ON %s (%I);', _target, key_column) WHERE found LIKE '%key_column%has no index%'
    ) AS mends (mend) ON found IS NOT NULL
    GROUP BY name, found, reported
    UNION ALL
    SELECT name, CASE WHEN braked_at IS NULL THEN 'warning' ELSE 'fault' END,
           CASE WHEN braked_at IS NULL THEN format('%s is paused', name)
                ELSE format('%s reached its rate_limit of %s, and its brake paused it; look at pgdue preview before you resume it',
                            name, rate_limit) END,
           format('UPDATE due.handlers SET paused = false WHERE name = %L;', name)
    FROM examined WHERE paused
    UNION ALL
    SELECT name, CASE WHEN rate_limit IS NULL THEN 'fault' ELSE 'warning' END,
           format('%s is %s behind%s', name, date_trunc('second', lag),
                  CASE WHEN rate_limit IS NOT NULL THEN format(', under a rate_limit of %s in %s', rate_limit, rate_period)
                       ELSE '; if its action is slow, raise its concurrency or add daemons' END), ''
    FROM examined WHERE lag > @patience::interval AND served AND NOT paused AND coalesce(found, reported) IS NULL
    UNION ALL
    SELECT name, 'warning',
           format('%s has dead tasks; replay them once the cause is gone. The latest: %s', name,
                  (SELECT detail FROM due.history WHERE outcome = 'dead' AND handler = name ORDER BY finished_at DESC LIMIT 1)),
           format('SELECT due.replay(%L);', name)
    FROM examined WHERE dead > 0
    UNION ALL
    SELECT NULL, CASE WHEN unwatched > 0 THEN 'warning' ELSE 'ok' END,
           format('%s of %s were tried afresh, and %s; --try %2$s tries all', @try, total,
                  CASE WHEN unwatched > 0 THEN format('no daemon watches %s of the rest', unwatched)
                       ELSE 'the daemons answer for the rest' END), ''
    FROM (SELECT count(*) AS total, count(*) FILTER (WHERE NOT tried AND NOT served AND reported IS NULL) AS unwatched
          FROM examined) AS counted
    WHERE total > @try)
SELECT level, message, sql FROM findings ORDER BY level = 'ok', level, name, message
