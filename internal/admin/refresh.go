package admin

import (
	"context"
	"net/http"
	"time"
)

const (
	// restFactor keeps the refreshes of all open pages together to 2% of one connection's time.
	restFactor = 49
	// longestRest keeps a timeout, which is waiting and not work, from stopping refreshes for minutes.
	longestRest = 30 * time.Second
)

// isRefresh is true for the requests that static/live.js makes.
func isRefresh(r *http.Request) bool { return r.Header.Get("Pgdue-Refresh") != "" }

// pacer runs refreshes in the order of their arrival, with a rest after each.
type pacer struct {
	turn chan struct{}
}

func newPacer() *pacer { return &pacer{turn: make(chan struct{}, 1)} }

func (p *pacer) run(ctx context.Context, refresh func()) {
	select {
	case p.turn <- struct{}{}:
	case <-ctx.Done():
		return
	}
	started := time.Now()
	defer func() {
		time.AfterFunc(min(restFactor*time.Since(started), longestRest), func() { <-p.turn })
	}()
	refresh()
}
