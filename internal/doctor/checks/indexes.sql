WITH present AS (
    SELECT c.oid, relname, indisvalid FROM pg_class c JOIN pg_index ON indexrelid = c.oid
    WHERE relnamespace = to_regnamespace('due'))
SELECT 'fault', format('the index due.%s is missing', name), replace(statement, 'INDEX ' || name, 'INDEX CONCURRENTLY ' || name)
FROM unnest(@indexes::text[]) AS statement, substring(statement FROM 'INDEX (\w+)') AS name
WHERE name NOT IN (SELECT relname::text FROM present)
UNION ALL
-- A concurrent rebuild that failed leaves a copy with such a name.
SELECT 'fault', format('the index %s is not valid', oid::regclass),
       format('%s INDEX CONCURRENTLY %s;', CASE WHEN relname ~ '_cc(new|old)\d*$' THEN 'DROP' ELSE 'REINDEX' END, oid::regclass)
FROM present WHERE NOT indisvalid
