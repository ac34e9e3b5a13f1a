package cli

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// pipes is a listener whose connections are in memory, and so follow a test's clock.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

func TestThePortGivesUpOnAStalledRequestButNotOnASlowAnswer(t *testing.T) {
	const work = 5 * time.Minute
	const head = "POST / HTTP/1.1\r\nHost: pgdue\r\nConnection: close\r\nContent-Length: 4\r\n"
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(r.Body); err != nil {
			return
		}
		select {
		case <-time.After(work):
			_, _ = io.WriteString(w, "replayed")
		case <-r.Context().Done():
		}
	})
	for request, want := range map[string]time.Duration{head: readTimeout, head + "\r\nid": readTimeout, head + "\r\nid=1": work} {
		synctest.Test(t, func(t *testing.T) {
			server, listener := newServer(handler, slog.New(slog.DiscardHandler)), make(pipes)
			go server.Serve(listener) //nolint:errcheck // It ends with Close.
			defer server.Close()
			client, served := net.Pipe()
			listener <- served

			started := time.Now()
			if _, err := io.WriteString(client, request); err != nil {
				t.Fatal(err)
			}
			answer, _ := io.ReadAll(client)
			if took := time.Since(started); took.Truncate(time.Second) != want || strings.HasSuffix(string(answer), "replayed") != (want == work) {
				t.Errorf("%q was answered %q and closed after %s; want %s", request, answer, took, want)
			}
		})
	}
}
