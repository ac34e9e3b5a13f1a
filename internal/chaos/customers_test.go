//go:build unix

package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// actions are functions of shop.sql, each as often as it is listed. One makes about two tasks.
var actions = []string{"place", "place", "place", "place", "place", "pay", "pay", "extend", "book", "rebook"}

// There is one connection for each of these.
var isolations = []string{"read committed", "read committed", "read committed", "read committed", "repeatable read", "serializable"}

// customers is the application's traffic.
type customers struct {
	committed atomic.Int64

	mu       sync.Mutex
	failures [][]any
}

// shop makes about one task for each perTask, until ctx ends.
func (c *customers) shop(ctx context.Context, database *pgx.ConnConfig, seed uint64, perTask time.Duration) {
	var connections sync.WaitGroup
	for i, isolation := range isolations {
		config := database.Copy()
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
		config.RuntimeParams["default_transaction_isolation"] = isolation
		// A lock that a frozen daemon held would outlast this, and so show as a failure.
		config.RuntimeParams["lock_timeout"] = "5s"
		random := rand.New(rand.NewPCG(seed, uint64(i+1)))
		connections.Go(func() {
			// Turns that an outage took are made up afterwards, in a rush.
			next := time.Now()
			awaitTurn := func() {
				next = next.Add(2 * perTask * time.Duration(len(isolations)))
				time.Sleep(time.Until(next))
			}
			for ctx.Err() == nil {
				c.visit(ctx, config, random, awaitTurn)
			}
		})
	}
	connections.Wait()
}

// visit acts once for each turn, until ctx ends or the connection is lost.
func (c *customers) visit(ctx context.Context, config *pgx.ConnConfig, random *rand.Rand, awaitTurn func()) {
	uninterrupted, connected := context.WithoutCancel(ctx), time.Now()
	conn, err := pgx.ConnectConfig(uninterrupted, config)
	if err != nil {
		c.fail(config, connected, err)
		time.Sleep(100 * time.Millisecond)
		return
	}
	defer conn.Close(uninterrupted)
	for ctx.Err() == nil && !conn.IsClosed() {
		awaitTurn()
		if _, err := conn.Exec(uninterrupted, "SELECT "+actions[random.IntN(len(actions))]+"($1)", random.Int32()); err != nil {
			c.fail(config, connected, err)
		} else {
			c.committed.Add(1)
		}
	}
}

func (c *customers) fail(config *pgx.ConnConfig, connected time.Time, err error) {
	state, message := "", err.Error()
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		state, message = server.Code, message+" "+server.Detail+" "+server.Where
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures = append(c.failures, []any{connected, time.Now(), config.RuntimeParams["default_transaction_isolation"], state, message})
}
