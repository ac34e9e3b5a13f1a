-- For one handler: what it listens to, and what follows from its outcomes.
SELECT topic, handler, delay FROM due.subscriptions
WHERE @handler::text IN ('', handler) OR topic = ANY (due._outcome_topics(@handler))
ORDER BY topic, handler LIMIT @rows::integer
