SELECT id FROM due.tasks
WHERE _held AND (@handler::text = '' OR handler = @handler)
ORDER BY handler, key LIMIT @rows::integer
