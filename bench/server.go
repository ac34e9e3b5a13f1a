package main

import (
	"context"
	"log"

	"github.com/pgdue/pgdue/internal/localpg"
)

// startServer starts a throwaway PostgreSQL, as durable as any in production.
func (l *lab) startServer(ctx context.Context) error {
	server, err := localpg.Start(ctx, localpg.Options{Settings: map[string]string{
		"fsync":           "on",
		"shared_buffers":  "1GB",
		"max_wal_size":    "8GB",
		"max_connections": "200", // Four Graphile Worker processes open 104.
		// For building fixtures.
		"maintenance_work_mem": "512MB",
	}})
	if err != nil {
		return err
	}
	l.server = server.URL
	l.later(func() {
		if err := server.Stop(); err != nil {
			log.Printf("could not stop PostgreSQL: %v", err)
		}
	})
	return nil
}
