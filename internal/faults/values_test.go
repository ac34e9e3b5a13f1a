package faults

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestHugeAttemptsAndDelaysDoNotOverflow(t *testing.T) {
	s := newShop(t, func(w http.ResponseWriter, _ *http.Request, hook pgtest.Webhook) {
		if hook.Key == "retry after" {
			w.Header().Set("Retry-After", strings.Repeat("9", 30))
		}
		if hook.Key != "ordinary" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	s.Exec(`
		UPDATE due.handlers SET max_attempts = 10000, backoff = '1 hour', backoff_factor = 10, max_backoff = '10 years'
		WHERE name = 'notify';
		INSERT INTO due.tasks (handler, key, run_at) VALUES
			('notify', 'attempt 5000', now()), ('notify', 'retry after', now()), ('notify', 'long overdue', '0100-01-01'),
			('notify', 'in 300 years', now() + '300 years'), ('cancel', '1', '294276-01-01'), ('cancel', '2', 'infinity');
		UPDATE due.tasks SET attempt = 4999 WHERE key = 'attempt 5000'`)
	s.start("daemon")

	s.WaitFor("attempt 5000|5000|10\nlong overdue|1|0\nretry after|1|1", `
		SELECT key, attempt, CASE WHEN run_at BETWEEN now() + '8.9 years' AND now() + '11.1 years' THEN 10
		                          ELSE round(extract(epoch FROM run_at - now()) / 31557600) END
		FROM due.tasks WHERE attempt > 0 AND run_at > now() ORDER BY key`)
	// The far tasks are now the first of their queues.
	s.Exec(`DELETE FROM due.tasks WHERE attempt > 0`)
	s.notify("ordinary")
	s.order(3, 3)
	s.WaitFor("cancel|done|1\nnotify|done|1\nnotify|withdrawn|3", outcomes)
	s.Want("3", unfinished)
	s.wantDeliveries(4)
}

func TestHostileErrorTextsAreCleanedAndCut(t *testing.T) {
	s := newShop(t, func(w http.ResponseWriter, _ *http.Request, hook pgtest.Webhook) {
		outcome, text, _ := strings.Cut(hook.Key, " ")
		if outcome == "dead" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = io.WriteString(w, map[string]string{
			"NUL": "oops\x00!", "escaped NUL": `{"oops": "\u0000"}`, "broken": "oops\xff\xc3(", "100 MB": "oops!",
		}[text])
		if text == "100 MB" {
			chunk := strings.Repeat("é", 500_000)
			for range 100 {
				_, _ = io.WriteString(w, chunk)
			}
		}
	})
	s.Exec(`
		CREATE FUNCTION shout() RETURNS void LANGUAGE plpgsql SET log_min_messages = fatal AS $$ BEGIN
			RAISE '%', 'oops' || repeat(repeat('é', 1000), 50000);
		END $$;
		INSERT INTO due.handlers (name, kind, call, timeout) VALUES ('shout', 'run', 'shout', '1 minute');
		UPDATE due.handlers SET max_attempts = 1;
		INSERT INTO due.tasks (handler, key) VALUES ('shout', 'dead 100 MB');
		INSERT INTO due.tasks (handler, key) SELECT 'notify', outcome || ' ' || text
		FROM unnest('{dead,done}'::text[]) outcome, unnest('{NUL,escaped NUL,broken,100 MB}'::text[]) text`)
	d := s.start("daemon")

	s.WaitFor("notify|dead|4\nnotify|done|4\nshout|dead|1", outcomes)
	s.Want("", `SELECT handler, key, length(h::text) FROM due.history h
	            WHERE NOT starts_with(key, outcome) OR length(h::text) > 10000
	               OR (CASE outcome WHEN 'dead' THEN last_error ELSE result::text END LIKE '%oops%') IS NOT TRUE`)
	if size := len(d.Log()); size > 50_000 {
		t.Errorf("the daemon logged %d bytes", size)
	}
}

func TestNumbersArriveDigitForDigit(t *testing.T) {
	const numbers = `{"id": 9007199254740993, "price": 0.10000000000000000000010}`
	s := newShop(t, func(w http.ResponseWriter, _ *http.Request, hook pgtest.Webhook) { _, _ = w.Write(hook.Data) })
	s.Exec(`INSERT INTO orders (id) VALUES (9007199254740992), (9007199254740993);
	        INSERT INTO due.subscriptions (topic, handler) VALUES ('due.cancel.done', 'notify')`)
	s.Exec(`SELECT due.enqueue('cancel', 9007199254740993, payload => $1::text::jsonb)`, numbers)
	s.start("daemon")

	s.WaitFor("9007199254740993|"+numbers, `SELECT key, result FROM due.history WHERE handler = 'notify'`)
	s.Want("9007199254740993", `SELECT id FROM orders WHERE status = 'cancelled'`)
}
