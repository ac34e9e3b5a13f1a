package scheduler

import (
	"context"
	"time"
)

func (s *session) upkeep(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, choreTimeout)
	defer cancel()
	started := time.Now()
	if _, err := s.db.work.Exec(ctx, `SELECT due._upkeep()`); err != nil {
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
