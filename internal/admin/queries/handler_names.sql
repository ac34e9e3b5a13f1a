SELECT name FROM due.handlers ORDER BY name
