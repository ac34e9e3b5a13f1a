-- The handler that a typed name means, or an error with the nearest. Dead tasks outlive their handler.
SELECT coalesce(
    (SELECT name FROM due.handlers WHERE name = @typed::text),
    (SELECT handler FROM due.history WHERE outcome = 'dead' AND handler = @typed ORDER BY finished_at LIMIT 1),
    (SELECT min(name) FROM due.handlers WHERE lower(name) = lower(@typed COLLATE "C") HAVING count(*) = 1),
    (due._handler(@typed)).name)
