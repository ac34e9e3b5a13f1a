package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/pgdue/pgdue/internal/localpg"
)

const adminToken = "bench"

// A site is the address of a daemon's port.
type site string

// dashboard returns a free address, and the variables that make a daemon serve its dashboard there.
func (t *trial) dashboard() (site, []string) {
	port, err := localpg.FreePort()
	t.check(err)
	address := fmt.Sprintf("127.0.0.1:%d", port)
	return site("http://" + address), []string{"PGDUE_LISTEN=" + address, "PGDUE_ADMIN_TOKEN=" + adminToken}
}

func (s site) get(ctx context.Context, path string, header http.Header) ([]byte, http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(s)+path, nil)
	if err != nil {
		return nil, nil, err
	}
	maps.Copy(request.Header, header)
	request.Header.Set("Authorization", "Bearer "+adminToken)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s", path, response.Status)
	}
	return body, response.Header, err
}

func (s site) waitUntilReady(t *trial) {
	t.waitFor(func() bool { _, _, err := s.get(t.ctx, "/readyz", nil); return err == nil })
}

// A spell is a stretch of time.
type spell struct{ from, to time.Time }

// keepOpen loads the overview and refreshes it as the dashboard's script does, until ctx ends.
// It returns the spells in which the daemon was making the page, as against pacing it.
func (s site) keepOpen(ctx context.Context) (making []spell, _ error) {
	for header := (http.Header{}); ; header.Set("Pgdue-Refresh", "1") {
		_, answer, err := s.get(ctx, "/", header)
		if ctx.Err() != nil {
			return making, nil
		} else if err != nil {
			return nil, err
		}
		took, err := time.ParseDuration(strings.TrimPrefix(answer.Get("Server-Timing"), "db;dur=") + "ms")
		if err != nil {
			return nil, fmt.Errorf("the page's Server-Timing: %w", err)
		}
		making = append(making, spell{time.Now().Add(-took), time.Now()})
		select {
		case <-time.After(2 * time.Second):
		case <-ctx.Done():
		}
	}
}
