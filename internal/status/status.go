// Package status reads each handler's counts and health, in a time that does not grow with the tables.
package status

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/scheduler"
)

const (
	// leastCap is enough for an exact count of a quiet handler.
	leastCap = 50
	// budget is shared by the handlers that have more than that.
	budget = 100_000
)

// Handler is a row of due.status.
type Handler struct {
	Name string `json:"handler"`
	// Waiting includes Due.
	Waiting int64 `json:"waiting"`
	Due     int64 `json:"due"`
	Running int64 `json:"running"`
	Dead    int64 `json:"dead"`
	// Capped says that some count stopped at Cap.
	Capped     bool       `json:"capped"`
	Cap        int64      `json:"cap"`
	LagSeconds float64    `json:"lag_seconds"`
	Paused     bool       `json:"paused"`
	Braked     bool       `json:"braked"`
	Problem    *string    `json:"problem"`
	LastSeen   *time.Time `json:"last_seen"`
	// Served says that a daemon which can run the handler has been seen within the length of a lease.
	Served bool `json:"served"`
}

// Querier is a connection or a pool.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Read returns every handler, with counts that go as far as can be counted quickly.
func Read(ctx context.Context, db Querier) ([]Handler, error) {
	handlers, err := ReadUpTo(ctx, db, leastCap)
	var crowded int64
	for _, h := range handlers {
		if h.Capped {
			crowded++
		}
	}
	if err != nil || crowded == 0 || budget/crowded < 4*leastCap {
		return handlers, err
	}
	return ReadUpTo(ctx, db, roundDown(budget/crowded))
}

// ReadUpTo is [Read] with counts that stop at the given number.
func ReadUpTo(ctx context.Context, db Querier, limit int64) ([]Handler, error) {
	rows, err := db.Query(ctx, `
		SELECT s.handler, s.waiting, s.due, s.running, s.dead, s.capped, $1::bigint, extract(epoch FROM s.lag)::float8,
		       s.paused, h.braked_at IS NOT NULL, s.problem, s.last_seen,
		       coalesce(s.last_seen > pg_catalog.now() - $2::interval, false)
		FROM due._status($1::bigint) s JOIN due.handlers h ON h.name = s.handler COLLATE "C"
		ORDER BY h.name`, limit, scheduler.LeaseLength)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Handler])
}

// roundDown keeps the first digit, so that a cap looks like one.
func roundDown(n int64) int64 {
	unit := int64(1)
	for n/unit >= 10 {
		unit *= 10
	}
	return n - n%unit
}
