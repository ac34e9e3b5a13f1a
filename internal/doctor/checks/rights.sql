WITH lacking AS (
    SELECT oid::regclass::text AS name
    FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS privilege
    WHERE relnamespace = to_regnamespace('due') AND relkind = 'r' AND NOT has_table_privilege(oid, privilege)
    UNION
    SELECT 'due.' || proname FROM pg_proc
    WHERE pronamespace = to_regnamespace('due') AND NOT has_function_privilege(oid, 'EXECUTE')
    UNION
    SELECT 'the schema' WHERE NOT has_schema_privilege('due', 'USAGE'))
SELECT 'fault',
       format('%I lacks rights that a daemon needs on %s objects in the schema due, such as %s; its owner can give them',
              current_user, count(*), max(name)),
       format('SELECT due.allow(%L, ''admin'');', current_user)
FROM lacking HAVING count(*) > 0
UNION ALL
SELECT 'fault', 'every role may write due.handlers, and so run SQL as the daemon''s role', 'REVOKE ALL ON due.handlers FROM PUBLIC;'
FROM pg_class
WHERE relnamespace = to_regnamespace('due') AND relname = 'handlers' AND has_table_privilege('public', oid, 'INSERT, UPDATE')
