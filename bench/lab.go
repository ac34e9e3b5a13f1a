package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

// A lab is what all the trials share: the server, the built programs and a scratch folder.
type lab struct {
	options
	dir   string
	admin *pgxpool.Pool
	// programs maps the first word of a system's command to its path.
	programs map[string]string
	// schemas is by the system's id.
	schemas map[string]schema
	// building holds a *sync.Mutex for the name of each fixture.
	building sync.Map
	setting  setting
	// broker is RabbitMQ's URL, once a trial has needed it.
	broker *url.URL
	cleanups
}

// cleanups are undone in reverse order.
type cleanups []func()

func (c *cleanups) later(undo func()) { *c = append(*c, undo) }

func (c *cleanups) close() {
	for _, undo := range slices.Backward(*c) {
		undo()
	}
}

func (l *lab) open(ctx context.Context, chosen []scenario) (err error) {
	if l.dir, err = os.MkdirTemp("", "pgdue-bench-"); err != nil {
		return err
	}
	l.later(func() { _ = os.RemoveAll(l.dir) })
	if l.setting, err = describeMachine(); err != nil {
		return err
	}
	if err := l.build(ctx, chosen); err != nil {
		return err
	}
	if l.server == "" {
		if err := l.startServer(ctx); err != nil {
			return err
		}
	}
	if parsed, err := url.Parse(l.server); err != nil || parsed.Port() == "" {
		return errors.New("-server must be a URL with a port, such as postgres://postgres@127.0.0.1:5432/postgres")
	}
	if l.admin, err = pgxpool.New(ctx, l.server); err != nil {
		return err
	}
	l.later(l.admin.Close)

	var version string
	var durable bool
	err = l.admin.QueryRow(ctx, `
		SELECT current_setting('server_version'),
		       current_setting('fsync')::boolean AND current_setting('synchronous_commit') <> 'off',
		       string_agg(name || ' = ' || current_setting(name), ', ' ORDER BY name)
		FROM pg_settings
		WHERE name IN ('fsync', 'synchronous_commit', 'full_page_writes', 'shared_buffers', 'max_wal_size', 'autovacuum')`,
	).Scan(&version, &durable, &l.setting.Server)
	if err == nil && !durable {
		return fmt.Errorf("the server has %s: turn fsync and synchronous_commit on", l.setting.Server)
	}
	l.setting.Versions["PostgreSQL"] = version
	return err
}

// url names a database of the server, through address if that is not empty.
func (l *lab) url(database, address string) string {
	u, _ := url.Parse(l.server) // Checked by open.
	u.Path = "/" + database
	if address != "" {
		u.Host = address
	}
	query := u.Query()
	query.Set("sslmode", "disable")
	u.RawQuery = query.Encode()
	return u.String()
}

// buildFixtures builds those that the server lacks, one on each core.
func (l *lab) buildFixtures(ctx context.Context, chosen []scenario) error {
	defer func(asked bool) { l.prepare = asked }(l.prepare)
	l.prepare = true
	var builders errgroup.Group
	builders.SetLimit(runtime.NumCPU())
	// The largest fixtures come late in the report. Started first, they leave no core idle at the end.
	for _, s := range slices.Backward(chosen) {
		for _, e := range s.series {
			builders.Go(func() error {
				if _, err := l.try(ctx, e); err != nil {
					return fmt.Errorf("the fixture of %s, %s: %w", s.name, e.name, err)
				}
				return nil
			})
		}
	}
	return builders.Wait()
}

// measure runs a scenario's series in turn, so that a change in the machine's speed falls on all.
// A series that fails has no samples.
func (l *lab) measure(ctx context.Context, s scenario) (map[string]*result, error) {
	runs := l.runs
	if s.soak {
		runs = 1
	}
	measured := map[string]*result{}
	for _, e := range s.series {
		measured[e.name] = &result{setting: l.setting, Samples: map[string]samples{}}
		measured[e.name].Scale = l.scale
	}
	var failures []error
	for range runs {
		for _, e := range s.series {
			if measured[e.name] == nil || ctx.Err() != nil {
				continue
			}
			figures, err := l.try(ctx, e)
			if err != nil {
				log.Printf("%s, %s FAILED: %v", s.name, e.name, err)
				failures = append(failures, fmt.Errorf("%s failed for %s", s.name, e.name))
				measured[e.name] = nil
				continue
			}
			var line []string
			for _, name := range slices.Sorted(maps.Keys(figures)) {
				measured[e.name].Samples[name] = append(measured[e.name].Samples[name], figures[name])
				line = append(line, name+" "+figure(figures[name]))
			}
			log.Printf("%s, %s: %s", s.name, e.name, strings.Join(line, "; "))
		}
	}
	return measured, errors.Join(failures...)
}
