package faults

import (
	"strings"
	"testing"
)

func TestARunningDaemonStopsWhenTheSchemaMovesOn(t *testing.T) {
	g := newGate()
	s := newShop(t, g.answer)
	old := s.start("old")
	s.notify("in flight")
	g.take(t, 1)

	s.Exec(`INSERT INTO due.migrations (version_id, is_applied) SELECT max(version_id) + 1, true FROM due.migrations`)
	old.WantExit(1)
	if !strings.Contains(old.Log(), "newer than this pgdue") {
		t.Error("the daemon did not say why it stopped")
	}
	s.Want("in flight|0", `SELECT key, attempt FROM due.tasks`)
	s.Want("0", `SELECT running FROM due.status WHERE handler = 'notify'`)
}
