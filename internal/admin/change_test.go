package admin

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

func TestPauseAndResume(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Exec(`INSERT INTO due.schedules (name, cron, handler) VALUES ('mail', '@daily', 'sync')`)
	const paused = `SELECT 'handler', name FROM due.handlers WHERE paused UNION ALL SELECT 'schedule', name FROM due.schedules WHERE paused`
	for _, kind := range []string{"handler", "schedule"} {
		s.post("pause-"+kind, "name", "mail").want(200, "Paused mail.")
		s.Want(kind+"|mail", paused)
		s.get("").lacks("Paused mail.")
		s.post("resume-"+kind, "name", "mail").want(200, "Resumed mail.")
		s.Want("", paused)
	}
}

func TestMoveRunAndWithdraw(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Exec(`INSERT INTO due.tasks (handler, key, run_at, _daemon) VALUES ('mail', 'a', now(), NULL), ('mail', 'b', now(), 1)`)
	const first = ` FROM due.tasks WHERE id = 1`

	s.post("move-task", "id", "1", "to", "2040-01-31 09:00").want(200, "Task 1 was moved.")
	s.Want("t", `SELECT run_at = '2040-01-31 09:00Z'`+first)
	s.post("move-task", "id", "1", "to", "in 2 hours").want(200)
	s.post("move-task", "id", "1", "to", "15").want(400, `the new time is "15"`)
	s.Want("t", `SELECT run_at - now() BETWEEN '1 hour' AND '2 hours'`+first)
	s.post("move-task", "id", "1", "to", "never", "back", "task?id=1").want(200, "waiting infinity never")

	question := s.post("run-task", "id", "1").want(200, "Run task 1?", "mail, key a")
	s.Want("infinity", `SELECT run_at`+first)
	s.agree(question).want(200, "Task 1 is due now.")
	s.Want("t", `SELECT run_at <= now()`+first)

	question = s.post("withdraw-task", "id", "1").want(200, "Withdraw task 1?")
	s.Want("1", `SELECT count(*)`+first)
	s.agree(question).want(200, "Task 1 was withdrawn.")
	s.Want("1|withdrawn|withdrawn in the dashboard", `SELECT id, outcome, detail FROM due.history`)
	s.agree(question).want(409, "task 1 is withdrawn by now")

	// Moving a task in flight would deliver it twice.
	s.post("move-task", "id", "2", "to", "now").want(409, "task 2 is running by now")
}

func TestOneDeadLetter(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.bury("mail", 1, 3, `'no'`)
	s.post("replay-task", "id", "1").want(200, "Task 1 is queued again.")
	s.agree(s.post("delete-task", "id", "2").want(200, "Delete task 2?")).want(200, "Task 2 was deleted.")
	s.Want("1", `SELECT id FROM due.tasks`)
	s.Want("3", `SELECT id FROM due.history`)

	// The page of a colleague, who has not seen that the task is done.
	s.Exec(`UPDATE due.history SET outcome = 'done'`)
	s.post("replay-task", "id", "3").want(409, "task 3 is done by now")
	s.post("delete-task", "id", "3", "confirmed", "yes").want(409)
	s.Want("1", `SELECT id FROM due.tasks`)
}

func TestManyDeadLetters(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.dashboard.db.budget = 4000 // only the newest hundred are grouped
	s.bury("mail", 1, 2400, `format('HTTP %s: order %s, request %s', 500 + n % 3, n, gen_random_uuid())`)
	s.bury("sync", 3001, 3002, `'HTTP 500: order 1, request ' || gen_random_uuid()`)
	s.bury("deleted", 4001, 4001, `NULL`)
	const group, counts = "HTTP 500: order …, request …", `SELECT handler, left(detail, 8), count(*) FROM due.history GROUP BY 1, 2 ORDER BY 1, 2`
	s.get("dead?handler=mail").want(200, "100+ dead", group, "Replay and delete reach the older ones too")

	question := s.post("replay-dead", "handler", "mail", "error", group).want(200, "+ dead tasks?", "mail: "+group)
	s.Want("0", `SELECT count(*) FROM due.tasks`)
	s.agree(question).want(200, "Replayed 800 tasks.")
	s.Want("800|0", `SELECT count(*), max(id % 3) FROM due.tasks`)
	s.agree(s.post("delete-dead", "handler", "mail", "error", "HTTP 501: order …, request …")).want(200, "Deleted 800 tasks.")
	s.Want("deleted||1\nmail|HTTP 502|800\nsync|HTTP 500|2", counts)

	question = s.post("delete-dead", "handler", "sync").want(200, "Delete 2 dead tasks?")
	s.bury("sync", 3003, 3003, `'newer'`)
	s.Exec(`UPDATE due.history SET finished_at = now() + '1 minute' WHERE id = 3003`)
	s.agree(question).want(200, "Deleted 2 tasks.")
	s.Want("deleted||1\nmail|HTTP 502|800\nsync|newer|1", counts)

	s.agree(s.post("replay-dead").want(200, "Of every handler")).want(200, "Replayed 801 tasks. Those of deleted handlers stay.")
	s.agree(s.post("delete-dead", "handler", "deleted", "error", "")).want(200, "Deleted 1 task.")
	s.Want("", counts)
}

func TestTimesAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	nine := when{at: pgtype.Timestamptz{Time: time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC), Valid: true}}
	for want, spellings := range map[when][]string{
		{}:                        {"now", " NOW ", "0s"},
		{delay: 90 * time.Minute}: {"90m", "1h30m", "1.5 hours", "In 1 Hour and 30 Minutes", "+1 hr, 30 min"},
		{delay: 168 * time.Hour}:  {"7d", "1 week"},
		nine: {
			"2030-01-31 09:00", "2030-01-31  9:00", "2030-01-31T09:00:00Z", "2030-01-31 09:00:00 UTC",
			"2030-01-31T10:00+01:00", "2030-01-31 04:00:00-05", "2030-01-31 04:00 -0500",
		},
	} {
		for _, typed := range spellings {
			if got, err := parseWhen(typed); err != nil || got.delay != want.delay || !got.at.Time.Equal(want.at.Time) {
				t.Errorf("%q gives %v, %v; want %v", typed, got, err, want)
			}
		}
	}
	for _, typed := range []string{"", "15", "-2h", "2h ago", "1 month", "01/02/2030", "2030-02-30", "2030-01-31 09:00 EST", "99999999 weeks"} {
		if got, err := parseWhen(typed); err == nil {
			t.Errorf("%q gives %v, want an error", typed, got)
		}
	}
}
