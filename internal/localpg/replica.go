package localpg

import (
	"context"
	"fmt"
	"strings"
)

// Replica starts a streaming replica, which has the same users and settings, and a life of its own.
func (s *Server) Replica(ctx context.Context) (*Server, error) {
	return newServer(ctx, s.bin, s.owner, func(replica *Server) error { return replica.follow(ctx, s) })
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
