package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// A proxy stands between a worker and the database, to add distance and to count statements.
type proxy struct {
	url        string
	statements atomic.Int64
}

// proxy adds distance to each round trip. All of it is on the way back, so that the timer
// overshoots once.
func (t *trial) proxy(distance time.Duration) *proxy {
	p := new(proxy)
	server, err := url.Parse(t.lab.server)
	t.check(err)
	p.url = t.lab.url(t.database, t.listen(func(client net.Conn) {
		database, err := new(net.Dialer).DialContext(t.ctx, "tcp", server.Host)
		if err != nil {
			t.cancel(err)
			return
		}
		var back sync.WaitGroup
		back.Go(func() {
			copyLate(client, database, distance)
			_ = client.Close()
		})
		p.count(io.TeeReader(client, database))
		_ = database.Close()
		back.Wait()
	}))
	return p
}

// count reads a client's side of the Postgres protocol to its end.
func (p *proxy) count(client io.Reader) {
	in := bufio.NewReaderSize(client, 64<<10)
	var header [5]byte
	// The first message has a length but no type.
	for next := header[1:]; ; next = header[:] {
		if _, err := io.ReadFull(in, next); err != nil {
			return
		}
		if header[0] == 'Q' || header[0] == 'E' {
			p.statements.Add(1)
		}
		if _, err := in.Discard(int(binary.BigEndian.Uint32(header[1:])) - 4); err != nil {
			return
		}
	}
}

// copyLate delays each piece without holding up the next, as a long wire does.
func copyLate(to io.Writer, from io.Reader, delay time.Duration) {
	type piece struct {
		data []byte
		due  time.Time
	}
	wire := make(chan piece, 1024)
	go func() {
		defer close(wire)
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			wire <- piece{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for p := range wire {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // A closed client ends the other direction, and so this one.
	}
}
