package scheduler

import (
	"reflect"
	"sync/atomic"
	"time"
)

const selectDefinitions = `SELECT due._definitions()`

// definition is one revision of a handler. It does not change once a runner has it.
type definition struct {
	Handler
	Revision int64         `json:"_revision"`
	Inside   bool          `json:"inside"`
	Paused   bool          `json:"paused"`
	Timeout  time.Duration `json:"timeout"`
	Call     string        `json:"call"`
	Data     string        `json:"data"`
	Ordered  bool          `json:"ordered"`
	// These are zero for no limit.
	Concurrency int `json:"concurrency"`
	RateLimit   int `json:"rate_limit"`

	action *openAction
	// unusable says why there is no action.
	unusable string
}

// open gives the definition its action, and returns it if it is a new one. A change of policy
// alone keeps the old action, and its connections.
func (d *definition) open(actions Actions, old *definition) *openAction {
	switch {
	case d.Inside:
	case old != nil && old.action != nil && reflect.DeepEqual(old.Handler, d.Handler):
		d.action = old.action
	case actions == nil:
		d.unusable = "this daemon runs only work inside the database"
	default:
		action, err := actions.Open(d.Handler)
		if err != nil {
			d.unusable = storable(err.Error(), maxDetailBytes)
			return nil
		}
		d.action = &openAction{Action: action}
		return d.action
	}
	return nil
}

// openAction counts the users of an action, so that it is closed after the last.
type openAction struct {
	Action
	// current is true while a runner's definition has this action.
	current atomic.Bool
	// attempts counts claims and tasks that are to use it. It grows only under the runner's
	// lock while current is true, or while it is above zero.
	attempts atomic.Int64
}

func (a *openAction) closeIfUnused() bool { return !a.current.Load() && a.closeIfIdle() }

func (a *openAction) closeIfIdle() bool {
	idle := a.attempts.Load() == 0
	if idle {
		a.Close()
	}
	return idle
}
