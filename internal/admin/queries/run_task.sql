UPDATE due.tasks SET run_at = now() WHERE id = ANY (@ids::bigint[]) AND _daemon IS NULL AND run_at > now() RETURNING id
