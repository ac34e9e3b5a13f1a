package scheduler

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	rosterEvery = 500 * time.Millisecond
	// brokenPerRefresh is how many broken handlers each refresh examines.
	brokenPerRefresh = 20
)

// roster keeps one runner for each handler, and tells the database what this daemon can run.
type roster struct {
	*session
	wake signal

	// problemChanged is set by runners.
	problemChanged atomic.Bool

	fingerprint, announcedFor string
	turn                      int
	inOrder                   []*runner
	// open has every action that was opened, and is not yet closed.
	open []*openAction

	// Only refresh writes what follows, so it reads without the lock.
	mu sync.RWMutex
	// runners has one for each name ever defined, so that tasks in flight outlive a redefinition.
	runners map[string]*runner
	// defined has all handlers, also those that this daemon does not run. Nil until first read.
	defined map[string]*definition
	// announced has the problems that the database was last told of.
	announced map[string]string
}

func (r *roster) refresh(ctx context.Context) time.Duration {
	fingerprint, problems, err := r.examine(ctx, r.toExamine())
	if err != nil {
		return r.complain("examine the handlers", err)
	}
	for name, problem := range problems {
		r.runners[name].setSchemaProblem(problem)
	}
	if fingerprint != r.fingerprint {
		if err := r.reload(ctx); err != nil {
			return r.complain("read the handlers", err)
		}
		r.fingerprint = fingerprint
	}
	if err := r.announce(ctx); err != nil {
		return r.complain("record the handlers' problems", err)
	}
	r.open = slices.DeleteFunc(r.open, (*openAction).closeIfUnused)
	return rosterEvery
}

func (r *roster) examine(ctx context.Context, names []string) (fingerprint string, problems map[string]string, err error) {
	var wakeAt *time.Time
	err = r.db.use(ctx, choreTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT *, due._next_wake('-infinity') FROM due._examine($1)`, names).Scan(&fingerprint, &problems, &wakeAt)
	})
	if err == nil {
		r.ticker.notice(wakeAt)
	}
	return fingerprint, problems, err
}

// toExamine picks every handler whose batch has just failed, and a few others in turn.
func (r *roster) toExamine() []string {
	var suspects, broken []*runner
	for _, runner := range r.inOrder {
		if suspect, isBroken := runner.takeSuspicion(); suspect {
			suspects = append(suspects, runner)
		} else if isBroken {
			broken = append(broken, runner)
		}
	}
	r.turn++
	return slices.Concat(inTurn(suspects, len(suspects), 0), inTurn(broken, brokenPerRefresh, r.turn), inTurn(r.inOrder, 1, r.turn))
}

// inTurn names up to count runners, and others at the next turn.
func inTurn(runners []*runner, count, turn int) []string {
	names := make([]string, min(count, len(runners)))
	for i := range names {
		names[i] = runners[(turn*count+i)%len(runners)].name
	}
	return names
}

func (r *roster) reload(ctx context.Context) error {
	var read []*definition
	var p pipeline
	p.transaction(choreTimeout, time.Second, selectDefinitions).Query(func(rows pgx.Rows) (err error) {
		read, err = pgx.CollectRows(rows, pgx.RowTo[*definition])
		return err
	})
	if err := r.db.send(ctx, &p); err != nil {
		return err
	}

	defined := make(map[string]*definition, len(read))
	var changed []string
	for _, def := range read {
		if old := r.defined[def.Name]; old != nil && old.Revision == def.Revision {
			def = old
		} else if r.selected(def.Name) {
			changed = append(changed, def.Name)
		}
		defined[def.Name] = def
	}
	_, problems, err := r.examine(ctx, changed)
	if err != nil {
		return err
	}
	r.install(defined, changed, problems)
	return nil
}

func (r *roster) install(defined map[string]*definition, changed []string, problems map[string]string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.defined == nil {
		r.runners = map[string]*runner{}
		for _, name := range r.config.Handlers {
			if defined[name] == nil {
				r.log.Warn("this daemon is to run a handler that is not defined yet", "handler", name)
			}
		}
	}
	for _, name := range changed {
		if opened := defined[name].open(r.config.Actions, r.defined[name]); opened != nil {
			r.open = append(r.open, opened)
		}
		if r.runners[name] == nil {
			r.runners[name] = startRunner(r.session, name)
			r.inOrder = append(r.inOrder, r.runners[name])
		}
		r.runners[name].define(defined[name], problems[name])
	}
	for name, runner := range r.runners {
		if defined[name] == nil {
			runner.define(nil, "")
		}
	}
	r.defined = defined
	r.poller.nudge.send()
}

func (r *roster) selected(name string) bool {
	return len(r.config.Handlers) == 0 || slices.Contains(r.config.Handlers, name)
}

// announce writes each handler's problem, or its lack of one, when any has changed.
func (r *roster) announce(ctx context.Context) error {
	if r.announced != nil && r.announcedFor == r.fingerprint && !r.problemChanged.Swap(false) {
		return nil
	}
	r.announcedFor = ""
	said := make(map[string]string, len(r.runners))
	for name, runner := range r.runners {
		if r.defined[name] != nil {
			said[name] = runner.problem()
		}
	}

	var names, problems []string
	for name, problem := range said {
		names, problems = append(names, name), append(problems, problem)
	}
	if err := r.db.chore(ctx, `SELECT due._announce($1, $2, $3)`, []any{r.id, names, problems}); err != nil {
		return err
	}
	for name, problem := range said {
		if problem != r.announced[name] && problem == "" {
			r.log.Info("handler is mended", "handler", name)
		} else if problem != r.announced[name] {
			r.log.Warn("cannot run handler", "handler", name, "problem", problem)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.announced, r.announcedFor = said, r.fingerprint
	return nil
}

// find returns the handler's runner, if this daemon has one, and whether the name is an orphan's.
func (r *roster) find(name string) (found *runner, unknown bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.runners[name], r.defined != nil && r.defined[name] == nil
}

func (r *roster) closeActions() {
	for _, action := range r.open {
		action.closeIfIdle()
	}
}
