package faults

import "testing"

func TestPlansOutliveStatisticsOfEmptyTables(t *testing.T) {
	m := newMetered(t)
	m.Exec(`VACUUM ANALYZE`)
	m.start("daemon", "PGDUE_MAX_CONNS=3")
	// A connection settles on a plan after five runs.
	m.wantFewPages(everything, m.oneOfEach)

	m.Exec(`INSERT INTO orders (id) SELECT generate_series(1000001, 1060000);
	        INSERT INTO due.tasks (handler, key, run_at)
	        SELECT unnest('{cancel,notify}'::text[]), id, now() + '1 day' FROM orders WHERE id > 1000000`)
	m.wantFewPages(everything, m.oneOfEach)

	before := len(m.receiver.Log())
	m.Exec(`UPDATE due.handlers SET rate_limit = 100, rate_period = '1 hour', pause_at_limit = true`)
	m.Exec(`UPDATE due.tasks SET run_at = now() WHERE handler <> 'empty_cart' AND key LIKE '%0'`)
	m.WaitFor("t|0\nt|0", `SELECT paused, running FROM due.status WHERE handler <> 'empty_cart'`)
	m.Want("100", `SELECT count(*) FROM orders WHERE id > 1000000 AND status = 'cancelled'`)
	m.wantDeliveries(before + 100)
}
