SELECT 'fault', format('%s makes no tasks until its cron or timezone is mended: %s', name, problem), ''
FROM due.schedules WHERE problem IS NOT NULL
ORDER BY name
