-- The handlers that have dead tasks, deleted ones included.
WITH RECURSIVE found (name) AS (
    SELECT min(handler) FROM due.history WHERE outcome = 'dead'
    UNION ALL
    SELECT (SELECT min(handler) FROM due.history WHERE outcome = 'dead' AND handler > name) FROM found WHERE name IS NOT NULL)
SELECT name FROM found WHERE name IS NOT NULL
