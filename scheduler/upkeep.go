package scheduler

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

func (s *session) upkeep(ctx context.Context) time.Duration {
	started := time.Now()
	err := s.db.use(ctx, choreTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `SELECT due._upkeep()`)
		return err
	})
	if err != nil {
		return s.complain("do upkeep", err)
	}
	return max(time.Second, 20*time.Since(started))
}

// prune deletes old history in portions, and takes at most a fifth of the time.
func (s *session) prune(ctx context.Context) time.Duration {
	started := time.Now()
	var more bool
	if err := s.db.chore(ctx, `SELECT due._prune()`, nil, &more); err != nil {
		return s.complain("prune history", err)
	}
	if more {
		return 4 * time.Since(started)
	}
	return max(10*time.Second, 50*time.Since(started))
}
