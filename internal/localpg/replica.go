package localpg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
)

// Replica starts a streaming replica, which has the same users and settings, and a life of its own.
func (s *Server) Replica(ctx context.Context) (*Server, error) {
	dir, err := os.MkdirTemp("", "pgdue-postgres-")
	if err != nil {
		return nil, err
	}
	replica := &Server{bin: s.bin, dir: dir, owner: s.owner}
	if err := replica.startJanitor(ctx); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if err := replica.follow(ctx, s); err != nil {
		return nil, errors.Join(err, replica.Stop())
	}
	return replica, nil
}

func (s *Server) follow(ctx context.Context, primary *Server) (err error) {
	if err := s.run(ctx, "pg_basebackup", "--pgdata=data", "--dbname="+primary.URL,
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync"); err != nil {
		return err
	}
	if s.Port, err = FreePort(); err != nil {
		return err
	}
	s.URL = strings.Replace(primary.URL, fmt.Sprintf(":%d/", primary.Port), fmt.Sprintf(":%d/", s.Port), 1)
	return s.Resume(ctx)
}

// Promote makes a replica a primary, and waits until it accepts writes.
func (s *Server) Promote(ctx context.Context) error {
	return s.run(ctx, "pg_ctl", "promote", "--pgdata=data")
}
