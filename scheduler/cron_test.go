package scheduler_test

import (
	"testing"

	"github.com/pgdue/pgdue/scheduler"
)

const everySecond = `INSERT INTO due.schedules (name, cron, handler, key, overlap) VALUES ($1, '* * * * * *', 'note', $1, true)`

// waitForTicks waits until n more tasks of the key have finished.
func (s *shop) waitForTicks(key string, n int) {
	s.t.Helper()
	s.WaitFor("t", `SELECT count(*) >= $2 FROM due.history WHERE key = $1 AND run_at > $3::text::timestamptz`, key, n, s.Text(`SELECT now()`))
}

// outage has a daemon read the schedules, then makes it seem that none has run for five new years.
func (s *shop) outage() {
	s.t.Helper()
	s.drain(succeed)
	s.Exec(`UPDATE due.schedules SET next_run_at = (date_trunc('year', now() AT TIME ZONE 'UTC') - interval '4 years') AT TIME ZONE 'UTC'`)
}

const yearsAgo = `extract(year FROM now() AT TIME ZONE 'UTC') - extract(year FROM run_at AT TIME ZONE 'UTC')`

func TestEachTickMakesOneTaskAcrossDaemonsAndRestarts(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.schedules (name, cron, handler, key, payload, overlap, missed)
	        SELECT n, '* * * * * *', 'note', n, jsonb_build_object('n', n), true, 'all' FROM generate_series(1, 30) AS n`)
	for range 2 {
		stops := []func(){s.start(succeed), s.start(succeed), s.start(succeed)}
		s.waitForTicks("30", 2)
		for _, stop := range stops {
			stop()
		}
		s.WaitFor("t", `SELECT every(next_run_at < now()) FROM due.schedules`)
	}
	s.drain(succeed)

	s.Want("30|t", `
		SELECT count(*), every(once_each) FROM (
			SELECT count(*) = count(DISTINCT run_at) AND count(*) = extract(epoch FROM max(run_at) - min(run_at)) + 1
			       AND every(created_at >= run_at AND payload ->> 'n' = key AND outcome = 'done') AS once_each
			FROM due.history GROUP BY key) AS schedules`)
}

func TestMissedTicks(t *testing.T) {
	for name, run := range map[string]func(*shop){
		"drain": func(s *shop) { s.drain(succeed) },
		"three daemons": func(s *shop) {
			for range 3 {
				s.start(succeed)
			}
			s.WaitFor("t", `SELECT every(next_run_at > now()) AND NOT EXISTS (SELECT FROM due.tasks) FROM due.schedules`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.Exec(`INSERT INTO due.schedules (name, cron, handler, key, missed, overlap)
			        SELECT missed || overlap, '@yearly', 'note', lower(missed) || ' ' || overlap, missed, overlap
			        FROM unnest('{Once,ALL,skip}'::text[]) AS missed, unnest('{t,f}'::boolean[]) AS overlap`)
			s.outage()
			run(s)
			s.Want("all false|{4,3,2,1,0}\nall true|{4,3,2,1,0}\nonce false|{0}\nonce true|{0}",
				`SELECT key, array_agg(`+yearsAgo+` ORDER BY run_at) FROM due.history GROUP BY key ORDER BY key`)
			s.Want("0", `SELECT count(*) FROM due.history a JOIN due.history b USING (key)
			             WHERE key = 'all false' AND a.id < b.id AND b.created_at < a.finished_at`)
		})
	}
}

func TestTicksBeforeADaemonStartsAreMissed(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.schedules (name, cron, handler, key, missed, overlap)
	        SELECT missed, '* * * * * *', 'note', missed, missed, true FROM unnest('{once,skip}'::text[]) AS missed`)
	s.drain(succeed)
	s.Exec(`DELETE FROM due.history; UPDATE due.schedules SET next_run_at = date_trunc('second', now()) - interval '30 seconds'`)
	s.start(succeed)
	s.waitForTicks("skip", 1)
	s.Want("0", `SELECT count(*) FROM due.history WHERE run_at < (SELECT max(started_at) FROM due._daemons) - interval '1 second'`)
}

func TestATickIsDroppedWhileTheLastTaskIsUnfinished(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.schedules (name, cron, handler, key, missed, paused)
	        SELECT missed, '@every 1s', 'send', missed, missed, true FROM unnest('{once,all}'::text[]) AS missed`)
	g := newGate()
	s.start(g.deliver)
	s.Exec(`UPDATE due.schedules SET paused = false`)
	first, second := g.next(t), g.next(t)
	s.WaitFor("t", `SELECT every(next_run_at > (SELECT max(run_at) FROM due.tasks) + interval '2 seconds') FROM due.schedules`)
	s.Want("2", `SELECT count(*) FROM due.tasks`)

	first.answer <- nil
	second.answer <- nil
	first, second = g.next(t), g.next(t)
	s.Want("t", `SELECT every(t.run_at > h.run_at + interval '2 seconds') FROM due.tasks t JOIN due.history h USING (key)`)
	s.Exec(`DELETE FROM due.schedules`)
	first.answer <- nil
	second.answer <- nil
}

func TestChangesToAScheduleArePickedUp(t *testing.T) {
	s := newShop(t)
	s.start(succeed)
	const upsert = `INSERT INTO due.schedules (name, cron, timezone, handler, key) VALUES ('report', $1, ' asia/tokyo', 'note', 'report')
	                ON CONFLICT (name) DO UPDATE SET cron = excluded.cron, timezone = excluded.timezone`
	s.Exec(upsert, "0\t9  1 JAN *")
	const next = `SELECT timezone, to_char(next_run_at AT TIME ZONE 'UTC', 'MM-DD HH24:MI') FROM due.schedules`
	s.WaitFor("Asia/Tokyo|01-01 00:00", next)
	s.Want("t", upsert+` RETURNING next_run_at IS NOT NULL`, "0\t9  1 JAN *")

	s.Exec(upsert, "* * * * * *")
	s.waitForTicks("report", 1)

	paused := s.Text(`UPDATE due.schedules SET paused = true, missed = 'all', overlap = true RETURNING clock_timestamp()`)
	s.Exec(everySecond, "other")
	s.waitForTicks("other", 2)
	s.Want("t", `SELECT next_run_at IS NULL FROM due.schedules WHERE name = 'report'`)
	resumed := s.Text(`UPDATE due.schedules SET paused = false WHERE name = 'report' RETURNING now()`)
	s.waitForTicks("report", 1)
	s.Want("0", `SELECT count(*) FROM due.history WHERE key = 'report' AND run_at <@ tstzrange($1::text::timestamptz, $2::text::timestamptz)`,
		paused, resumed)
}

func TestABadScheduleIsRefused(t *testing.T) {
	s := newShop(t)
	s.Exec(everySecond, "report")
	for want, change := range map[string]string{
		`did you mean "note"?`:         `handler = 'notes'`,
		`did you mean "Europe/Paris"?`: `timezone = 'Europe/Pariss'`,
		"give 5 fields":                `cron = 'daily'`,
		"the most is 1000":             `cron = repeat('* ', 600)`,
		"give once, all or skip":       `missed = 'some'`,
		"give a name":                  `name = ''`,
		"key is null":                  `handler = 'cancel', key = NULL`,
		"the most is 512":              `key = repeat('k', 513)`,
		"the most is 1 MiB":            `payload = to_jsonb(repeat('x', 1100000))`,
		"next_run_at_is_from_1970":     `next_run_at = '-infinity'`,
	} {
		s.Refuses(want, `UPDATE due.schedules SET `+change)
	}
	s.Refuses("schedule_has_a_handler", `DELETE FROM due.handlers WHERE name = 'note'`)
}

func TestABadSpecShowsInProblemAndStopsNoOther(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.schedules (name, cron, handler, key, paused)
	        VALUES ('never', '0 0 30 2 *', 'note', 'never', false), ('paused', '61 * * * *', 'note', NULL, true)`)
	s.Exec(everySecond, "sound")
	s.start(succeed)
	s.waitForTicks("sound", 1)
	s.Want("never|t\npaused|t\nsound|", `SELECT name, problem ~ 'never fire|minute is "61"' FROM due.schedules ORDER BY name`)

	s.Want("t", `UPDATE due.schedules SET cron = '@every 1s' WHERE name = 'never' RETURNING problem IS NULL`)
	s.waitForTicks("never", 1)
}

func TestLockedSchedulesHoldUpNoOther(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.schedules (name, cron, handler) SELECT n, '@yearly', 'note' FROM generate_series(1, 500) AS n`)
	s.outage()
	app := s.Begin()
	app.Exec(`UPDATE due.schedules SET key = 'changed'`)
	s.Exec(everySecond, "free")
	s.start(succeed)
	s.waitForTicks("free", 2)

	app.Commit()
	s.WaitFor("500", `SELECT count(*) FROM due.history WHERE key = 'changed'`)
}

func TestALockOnAllSchedulesHoldsUpNoHandler(t *testing.T) {
	s := newShop(t)
	s.Begin().Exec(`LOCK due.schedules`)
	s.order(1, "cancel")
	s.start(succeed)
	s.WaitFor("done|1", outcomes)
}

func TestDrainEndsThoughTicksOutrunTheirTasks(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.schedules (name, cron, handler, payload, overlap) VALUES ('slow', '@every 1s', 'note', '{"sleep": 1.2}', true)`)
	s.WaitFor("t", `SELECT _changed_at < now() - interval '1 second' FROM due.schedules`)
	s.drain(succeed)
	s.Want("done|1", outcomes)
}

func TestTenThousandSchedules(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.schedules (name, cron, handler, key) SELECT n, '@yearly', 'note', n FROM generate_series(1, 10000) AS n`)
	s.outage()
	for range 3 {
		s.start(nil, func(c *scheduler.Config) { c.Handlers = []string{"cancel"} })
	}
	for fired := 2000; fired <= 10000; fired += 2000 {
		s.WaitFor("t", `SELECT count(*) >= $1 FROM due.schedules WHERE next_run_at > now()`, fired)
	}
	s.Want("10000|10000", `SELECT count(*), count(DISTINCT key) FROM due.tasks`)
}

func TestAnAdminsScheduleFiresThroughPgBouncer(t *testing.T) {
	s := newShop(t)
	admin := s.Role()
	s.Exec(`SELECT due.allow($1, 'admin')`, admin.Name)
	admin.Exec(everySecond, "report")
	s.start(succeed, func(c *scheduler.Config) { c.DatabaseURL = s.PgBouncer().URL })
	s.waitForTicks("report", 2)
}
