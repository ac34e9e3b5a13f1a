package scheduler_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// planNode is a step of a plan that has run, as auto_explain reports it.
type planNode struct {
	Rows    float64 `json:"Actual Rows"`
	Removed float64 `json:"Rows Removed by Filter"`
	Loops   float64 `json:"Actual Loops"`
	Plans   []planNode
}

func (n planNode) rowsHandled() float64 {
	rows := (n.Rows + n.Removed) * n.Loops
	for _, child := range n.Plans {
		rows += child.rowsHandled()
	}
	return rows
}

func TestAReplayHandlesAFewRowsForEachTaskHoweverManyThereAre(t *testing.T) {
	s := newShop(t)
	var handled float64
	config := s.Config()
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		var explained struct{ Plan planNode }
		_, plan, _ := strings.Cut(notice.Message, "plan:")
		if err := json.Unmarshal([]byte(plan), &explained); err != nil {
			t.Errorf("%s: %v", notice.Message, err)
		}
		handled += explained.Plan.rowsHandled()
	}
	conn, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	exec := func(sql string) {
		if _, err := conn.Exec(t.Context(), sql); err != nil {
			t.Fatal(err)
		}
	}
	// With so little memory, a few thousand tasks are planned as millions would be.
	exec(`ANALYZE; SET work_mem = '64kB'; LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0;
		SET auto_explain.log_level = notice; SET auto_explain.log_format = json; SET auto_explain.log_timing = off;
		SET auto_explain.log_analyze = on; SET auto_explain.log_nested_statements = on`)

	const many = 6000
	for _, statistics := range []string{`-- of empty tables`, `ANALYZE due.history`} {
		s.Exec(`INSERT INTO due.history (id, run_at, created_at, finished_at, handler, outcome)
			SELECT nextval('due.tasks_id_seq'), now(), now(), now(), 'note', 'dead' FROM generate_series(1, $1::int)`, many)
		s.Exec(statistics)
		handled = 0
		exec(`SELECT due.replay('note')`)
		if each := handled / many; each < 1 || each > 50 {
			t.Errorf("%s: the replay handled %.0f rows for each task", statistics, each)
		}
	}
	s.Want("12000|0", `SELECT count(*), (SELECT count(*) FROM due.history) FROM due.tasks`)
}
