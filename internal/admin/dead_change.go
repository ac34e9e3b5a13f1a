package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// deadChange is what can be done to many dead tasks at once.
type deadChange struct {
	replay                  bool
	query                   string
	verb, done, consequence string
}

var (
	replayDead = deadChange{true, replayTask.query, "Replay", "Replayed", "They are queued to run now, with fresh attempts and the same delivery ids."}
	deleteDead = deadChange{false, deleteTask.query, "Delete", "Deleted", "Their payloads and errors go with them. This cannot be undone."}
)

func (d *dashboard) askOfDead(c deadChange) func(*http.Request) (question, error) {
	return func(r *http.Request) (question, error) {
		s, err := d.selection(r)
		if err != nil {
			return question{}, err
		}
		sample, err := d.sampleDead(r.Context(), s)
		if err != nil {
			return question{}, err
		}
		subject := cmp.Or(s.Handler, "Of every handler")
		if s.Error != nil {
			subject += ": " + *s.Error
		}
		// Tasks that die after this question was asked are not part of the answer.
		fields := s.Fields()
		fields.Set("until", d.db.now().Format(time.RFC3339Nano))
		return question{
			Title:       c.verb + " " + sample.total.of("dead task") + "?",
			Subject:     subject,
			Consequence: c.consequence,
			Button:      c.verb + " all",
			Destructive: !c.replay,
			Fields:      fields,
		}, nil
	}
}

func (d *dashboard) clearDead(c deadChange) change {
	return func(r *http.Request) (string, error) {
		until, err := time.Parse(time.RFC3339Nano, r.Form.Get("until"))
		if err != nil {
			return "", badInput("until is %.40q; give the time of the newest dead task to take, in RFC 3339", r.Form.Get("until"))
		}
		s, err := d.selection(r)
		if err != nil {
			return "", err
		}
		defined, err := values[string](r.Context(), d.db.reads, "handler_names", nil)
		if err != nil {
			return "", err
		}
		var cleared count
		var left string
		for _, handler := range s.handlers {
			if c.replay && s.Handler == "" && !slices.Contains(defined, handler) {
				left = " Those of deleted handlers stay."
				continue
			}
			n, err := d.clearHandler(r.Context(), c, handler, s, until)
			if cleared.N += n; err != nil {
				f := explain(err)
				f.Message += fmt.Sprintf(" (%s %s before that.)", c.done, cleared.of("task"))
				return "", f
			}
		}
		return c.done + " " + cleared.of("task") + "." + left, nil
	}
}

// clearHandler works in portions where it can, so that no transaction is long.
func (d *dashboard) clearHandler(ctx context.Context, c deadChange, handler string, s selection, until time.Time) (cleared int64, err error) {
	if c.replay && s.Error == nil {
		replayed, err := values[int64](ctx, d.db.writes, "replay_handler", args{"handler": handler})
		if err != nil {
			return 0, err
		}
		return replayed[0], nil
	}
	for after := (time.Time{}); ; {
		portion, err := records[mishap](ctx, d.db.writes, "dead_portion", args{"handler": handler, "after": after, "until": until})
		if err != nil || len(portion) == 0 {
			return cleared, err
		}
		after = portion[len(portion)-1].At.Time
		changed, err := values[int64](ctx, d.db.writes, c.query, args{"ids": idsOf(slices.DeleteFunc(portion, s.excludes))})
		if err != nil {
			return cleared, err
		}
		cleared += int64(len(changed))
	}
}
