-- IS TRUE keeps the planner to the primary key, and off the index of all dead tasks.
DELETE FROM due.history WHERE id = ANY (@ids::bigint[]) AND (outcome = 'dead') IS TRUE RETURNING id
