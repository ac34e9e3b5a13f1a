package handlers

import (
	"context"
	"fmt"
	"net"
	"time"
)

const (
	dialTimeout    = 30 * time.Second
	goodbyeTimeout = time.Second
	// idleTimeout is short enough that a firewall has not silently dropped the connection.
	idleTimeout = 30 * time.Second
	// maxIdleConns is high so that the number of workers decides how many connections stay open.
	maxIdleConns = 1 << 12
	// writeBufferSize lets a usual message leave in one system call. A TLS record holds no more.
	writeBufferSize = 16 << 10
)

var dialer = &net.Dialer{Timeout: dialTimeout}

// closeWhenDone stops a library that ignores contexts, by closing its socket when ctx ends.
// keepOpen calls that off, and reports whether it came in time.
func closeWhenDone(ctx context.Context, socket net.Conn) (keepOpen func() bool) {
	return context.AfterFunc(ctx, func() { _ = socket.Close() })
}

// orEnded names the end of ctx as the reason for a failure that closeWhenDone brought about.
func orEnded(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the server did not answer: %w", ctx.Err())
	}
	return err
}
