-- A second click must not run again a task that the first has already got done.
SELECT id FROM (SELECT id FROM due.history WHERE id = ANY (@ids::bigint[]) AND (outcome = 'dead') IS TRUE
                ORDER BY id FOR UPDATE OFFSET 0) AS dead
WHERE due.replay(id => id) > 0
