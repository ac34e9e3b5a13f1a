package faults

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestARestoredDumpWorksAsBefore(t *testing.T) {
	g := newGate()
	s := newShop(t, g.answer)
	reader := s.Role()
	s.Exec(`SELECT due.allow($1, 'read')`, reader.Name)
	s.Exec(`INSERT INTO due.timers (handler, delay) VALUES ('cancel', '1 day');
	        INSERT INTO due.subscriptions (topic, handler) VALUES ('due.cancel.done', 'notify');
	        INSERT INTO due.schedules (name, cron, handler, key) VALUES ('report', '@yearly', 'notify', 'tick');
	        INSERT INTO orders (id) VALUES (1), (2);
	        SELECT due.enqueue('notify', 'dead', idempotency_key => 'once')`)
	original := s.start("original")
	g.take(t, 1)["dead"].reply <- http.StatusGone
	s.WaitFor("notify|dead|1", outcomes)
	s.WaitFor("t", `SELECT next_run_at IS NOT NULL FROM due.schedules`)
	s.notify("in flight")
	before := g.take(t, 1)["in flight"]

	dump := filepath.Join(t.TempDir(), "dump")
	runTool(t, "pg_dump", "--format=custom", "--file="+dump, s.URL)
	const contents = `SELECT t::text FROM due.tasks t UNION ALL SELECT h::text FROM due.history h UNION ALL
		SELECT h::text FROM due.handlers h UNION ALL SELECT t::text FROM due.timers t UNION ALL SELECT s::text FROM due.schedules s ORDER BY 1`
	dumped := s.Text(contents)
	s.notify("after the dump")
	afterTheDump := g.take(t, 1)["after the dump"]
	original.Kill()

	s.DB = pgtest.Empty(t)
	runTool(t, "pg_restore", "--exit-on-error", "--dbname="+s.URL, dump)
	s.Want(dumped, contents)
	s.Want("t|f", `SELECT has_table_privilege($1, 'due.tasks', 'SELECT'), has_function_privilege($1, 'due._prune()', 'EXECUTE')`, reader.Name)

	s.notify("after the restore")
	s.Exec(`SELECT due.enqueue('notify', 'repeat', idempotency_key => 'once');
	        SELECT due.replay('notify');
	        UPDATE orders SET status = 'paid' WHERE id = 1;
	        INSERT INTO orders (id) VALUES (3);
	        UPDATE due.timers SET delay = '0'`)
	s.start("restored")
	hooks := g.take(t, 5)
	accept(hooks)
	s.WaitFor("cancel|done|2\ncancel|withdrawn|1\nnotify|done|5", outcomes)
	s.Want("0", unfinished)
	s.Want("", stockErrors)
	if hooks["in flight"].ID != before.ID {
		t.Errorf("the delivery in flight changed its id from %s to %s", before.ID, hooks["in flight"].ID)
	}
	if fresh := hooks["after the restore"]; fresh.TaskID != afterTheDump.TaskID || fresh.ID == afterTheDump.ID {
		t.Errorf("want the same task id under a new delivery id, got %+v and %+v", afterTheDump.Webhook, fresh.Webhook)
	}
}

func runTool(t *testing.T, name string, args ...string) {
	t.Helper()
	bin, err := localpg.BinDir()
	must(t, err)
	pgtest.StartCommand(t, exec.Command(filepath.Join(bin, name), args...)).WantExit(0)
}
