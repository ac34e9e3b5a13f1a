-- Vacuum keeps every row that the oldest snapshot may see. A transaction id counts from any
-- database of the server; a snapshot alone only from this one, or from a standby, which has none.
WITH holders (who, since, transactions, abandoned, sql) AS (
    SELECT format('%s %s (%s)', CASE WHEN datname IS NULL THEN 'the standby on connection' ELSE 'session' END, pid,
                  concat_ws(', ', 'role ' || usename, 'database ' || datname, 'application ' || nullif(application_name, ''),
                            'from ' || host(client_addr), state)),
           xact_start, greatest(age(backend_xid), age(backend_xmin)), false,
           format('SELECT pg_terminate_backend(%s);', pid)
    FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
      AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL AND coalesce(datname = current_database(), true))
    UNION ALL
    SELECT format('the prepared transaction %L (role %s, database %s; commit it or roll it back there)', gid, owner, database),
           prepared, age(transaction), false, format('ROLLBACK PREPARED %L;', gid)
    FROM pg_prepared_xacts
    UNION ALL
    SELECT format('the replication slot %s (%s)', slot_name,
                  CASE WHEN active THEN 'look for a long query on its standby' ELSE 'not in use; drop it if its standby is gone' END),
           NULL, age(xmin), NOT active, CASE WHEN active THEN '' ELSE format('SELECT pg_drop_replication_slot(%L);', slot_name) END
    FROM pg_replication_slots WHERE xmin IS NOT NULL
), judged AS (
    -- A slot has no time, and another role's session shows none without pg_read_all_stats.
    -- Those are judged in transactions, of which a busy server has 10,000 in seconds.
    SELECT *, CASE WHEN since < now() - @patience::interval THEN 'fault'
                   WHEN since IS NOT NULL OR transactions <= 10000 THEN 'ok'
                   WHEN abandoned OR transactions > 1000000 THEN 'fault'
                   ELSE 'warning' END AS level,
           row_number() OVER (ORDER BY transactions DESC, since) AS place
    FROM holders)
SELECT level,
       format(CASE level WHEN 'ok' THEN 'the oldest is held by %s, for %s' ELSE 'vacuum is held back by %s, for %s' END, who,
              concat(date_trunc('second', clock_timestamp() - since) || ' and ', transactions, ' transactions')),
       CASE level WHEN 'ok' THEN '' ELSE sql END
FROM judged WHERE level <> 'ok' OR place = 1
ORDER BY place LIMIT 10
