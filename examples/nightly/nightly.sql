CREATE TABLE sales (sold_at timestamptz NOT NULL, amount numeric NOT NULL);
CREATE INDEX ON sales (sold_at);
CREATE TABLE daily_reports (day date PRIMARY KEY, sales bigint NOT NULL, revenue numeric NOT NULL);

-- The day comes from the tick and not from now(), so a late run still reports on the right one.
CREATE FUNCTION write_report(zone text, data jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    midnight timestamp := date_trunc('day', (data ->> 'tick')::timestamptz AT TIME ZONE zone);
BEGIN
    INSERT INTO daily_reports
    SELECT midnight::date - 1, count(*), coalesce(sum(amount), 0) FROM sales
    WHERE sold_at >= (midnight - interval '1 day') AT TIME ZONE zone AND sold_at < midnight AT TIME ZONE zone;
END $$;

INSERT INTO due.handlers (name, kind, call, data, timeout)
VALUES ('write_report', 'run', 'write_report', $$jsonb_build_object('tick', task.run_at)$$, '10 minutes');

INSERT INTO due.schedules (name, cron, timezone, handler, key, missed)
VALUES ('nightly_report', '30 2 * * *', 'America/New_York', 'write_report', 'America/New_York', 'all');
