package scheduler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgdue/pgdue/internal/migrate"
)

// LeaseLength is how long a daemon may be silent before its claims are taken over.
const LeaseLength = 10 * time.Second

const (
	heartbeatEvery   = time.Second
	heartbeatTimeout = 3 * time.Second
	// After an outage every lease has run out. A daemon judges no other until it has been in
	// touch for this long, by when the living have all been heard again.
	settlingIn = 5 * time.Second
)

var (
	errSilent    = errors.New("the database does not answer")
	errTakenOver = errors.New("this daemon was silent for too long, and others took over its tasks")
)

// lease keeps all of a session's claims alive with one heartbeat, and frees those of the dead.
type lease struct {
	*session
	takeOver   signal
	lastBeat   atomic.Pointer[time.Time]
	touchSince atomic.Pointer[time.Time]

	mu sync.Mutex
	// doubtful holds claims whose answer never came, with the last moment they could commit.
	doubtful map[int64]time.Time
}

func (l *lease) beat(ctx context.Context) time.Duration {
	var live, othersGone, connected bool
	var version int64
	// A slow reconnection counts as unready, but is not cut short: it may be about to reach the next host.
	overdue := time.AfterFunc(heartbeatTimeout, func() { l.lostTouch(errSilent, false) })
	err := l.db.lease.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		connected = true
		defer disownIfClosed(conn)
		ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
		defer cancel()
		return conn.QueryRow(ctx,
			`SELECT live, others_gone, (SELECT max(version_id) FROM due.migrations) FROM due._heartbeat($1, $2)`,
			l.id, LeaseLength).Scan(&live, &othersGone, &version)
	})
	overdue.Stop()

	switch {
	case ctx.Err() != nil:
	case err != nil && !isOutage(err) && sqlClass(err) != classRollback && sqlState(err) != stateReadOnly:
		// The schema is gone or has changed. A new session finds out which.
		l.fail(fmt.Errorf("heartbeat: %s", err.Error()))
	case err != nil:
		l.lostTouch(err, connected)
		return heartbeatEvery / 4
	case version > migrate.Latest():
		l.fail(fmt.Errorf("%w; upgrade this daemon", migrate.ErrNewer))
	case !live:
		l.fail(errTakenOver)
	default:
		l.heard(othersGone)
	}
	return heartbeatEvery
}

// lostTouch drops the connections once for each outage, and again if a new one fails too.
func (l *lease) lostTouch(reason error, connected bool) {
	l.setUnready(reason)
	if l.touchSince.Swap(nil) != nil || connected {
		l.db.reset()
	}
}

func (l *lease) heard(othersGone bool) {
	now := time.Now()
	if l.touchSince.Load() == nil || now.Sub(*l.lastBeat.Load()) > heartbeatTimeout {
		l.touchSince.Store(&now)
	}
	l.lastBeat.Store(&now)
	if l.claiming.ctx.Err() == nil && l.setReady(nil) {
		l.log.Info("ready")
	}
	if othersGone {
		l.takeOver.send()
	}
}

func (l *lease) mayHaveLapsed(now time.Time) bool { return now.Sub(*l.lastBeat.Load()) > LeaseLength }

// abandon frees a claim that may have committed without the daemon learning its tasks.
// If the server did not answer, the claim may still be on its way.
func (l *lease) abandon(ctx context.Context, claim int64, cause error, timeout time.Duration) {
	var released bool
	if !isOutage(cause) && l.db.chore(ctx, `SELECT due._release_claims($1, $2, false)`, []any{l.id, []int64{claim}}, &released) == nil && released {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.doubtful == nil {
		l.doubtful = map[int64]time.Time{}
	}
	l.doubtful[claim] = time.Now().Add(timeout + 2*time.Minute)
	l.takeOver.send()
}

// recoverClaims returns to the queue what dead daemons held, and this one's doubtful claims.
func (l *lease) recoverClaims(ctx context.Context) time.Duration {
	var judgeAfter *time.Duration
	if since := l.touchSince.Load(); since != nil && time.Since(*since) >= settlingIn {
		judgeAfter = new(LeaseLength)
	}
	l.mu.Lock()
	doubtful := slices.AppendSeq([]int64{}, maps.Keys(l.doubtful))
	l.mu.Unlock()

	started := time.Now()
	var lost int
	var released bool
	err := l.db.chore(ctx, `SELECT due._take_over($1), due._release_claims($2, $3, false)`,
		[]any{judgeAfter, l.id, doubtful}, &lost, &released)
	if err != nil {
		return l.complain("take over claims", err)
	}
	if lost > 0 {
		l.log.Warn("took over from daemons that stopped answering", "daemons", lost)
	}
	l.poller.nudge.send()

	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.doubtful, func(_ int64, until time.Time) bool { return released && until.Before(started) })
	if len(l.doubtful) > 0 {
		return heartbeatEvery
	}
	return forever
}
