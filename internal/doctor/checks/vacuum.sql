SELECT 'fault', format('%s is off, so finished tasks are never cleared away', name),
       format(E'ALTER SYSTEM SET %s = on;\nSELECT pg_reload_conf();', name)
FROM pg_settings WHERE name IN ('autovacuum', 'track_counts') AND setting = 'off'
UNION ALL
SELECT 'fault', format('autovacuum is off for %s', oid::regclass), format('ALTER TABLE %s RESET (autovacuum_enabled);', oid::regclass)
FROM pg_class, pg_options_to_table(reloptions)
WHERE relnamespace = to_regnamespace('due') AND CASE WHEN option_name = 'autovacuum_enabled' THEN NOT option_value::boolean END
UNION ALL
-- A busy queue has many dead rows between two vacuums, so this looks for one that is overdue as well.
SELECT 'warning', format('%s has about %s dead rows and %s live ones, and %s', relid::regclass, n_dead_tup, n_live_tup,
                         coalesce('was last vacuumed ' || date_trunc('second', now() - vacuumed) || ' ago', 'was never vacuumed')),
       format('VACUUM (ANALYZE) %s;', relid::regclass)
FROM pg_stat_user_tables, greatest(last_vacuum, last_autovacuum) AS vacuumed
WHERE schemaname = 'due' AND n_dead_tup > greatest(50000, n_live_tup / 2)
  AND (vacuumed > now() - @patience::interval) IS NOT TRUE
