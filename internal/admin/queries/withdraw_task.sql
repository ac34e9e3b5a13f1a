DELETE FROM due.tasks WHERE id = ANY (@ids::bigint[]) RETURNING id
