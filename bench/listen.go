package main

import (
	"context"
	"net"
	"sync"
)

// listen serves each connection to a new loopback port until the trial ends, and returns the address.
func (t *trial) listen(serve func(net.Conn)) string {
	listener, err := new(net.ListenConfig).Listen(t.ctx, "tcp", "127.0.0.1:0")
	t.check(err)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(t.ctx, func() { _ = conn.Close() })
			running.Go(func() {
				serve(conn)
				_ = conn.Close()
			})
		}
	})
	t.later(func() {
		_ = listener.Close()
		running.Wait()
	})
	return listener.Addr().String()
}
