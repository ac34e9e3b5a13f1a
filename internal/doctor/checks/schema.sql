SELECT 'fault', 'this server is read-only; point DATABASE_URL at the primary', ''
WHERE pg_is_in_recovery()
UNION ALL
SELECT 'fault', format('the trigger %I on %s is disabled', tgname, tgrelid::regclass),
       format('ALTER TABLE %s ENABLE TRIGGER %I;', tgrelid::regclass, tgname)
FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
WHERE pronamespace = to_regnamespace('due') AND tgenabled = 'D'
UNION ALL
SELECT 'warning', format('%s is off, so a crash of the server can lose committed tasks', name),
       format(E'ALTER SYSTEM SET %s = on;\nSELECT pg_reload_conf();', name)
FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'
