package admin

import (
	"net/http"

	"github.com/jackc/pgx/v5/pgtype"
)

// shortList is the length of the lists on a handler's page.
const shortList = 10

// definition is a row of due.handlers, which templates/definition.html puts in words.
type definition struct {
	Kind, StatusColumn                               string
	Target, KeyColumn, Condition, SetStatus, AlsoSet *string
	WhenStatus                                       []string

	Call, URL, Secret, Data, EmailTo, EmailSubject, GoFunc *string
	Headers                                                []string
	Publishes, RawBody                                     bool

	MaxAttempts                                                              int64
	BackoffFactor                                                            float64
	Backoff, MaxBackoff, Timeout, MaxLateness, RatePeriod, IdempotencyWindow pgtype.Interval
	Fallback                                                                 *string
	Concurrency, RateLimit, MaxBacklog                                       *int64
	PauseAtLimit, Ordered, RecordDone                                        bool
}

// forecast is a row of due.preview.
type forecast struct {
	ID                         int64
	Key, Outcome, Detail, Data string
	RunAt                      pgtype.Timestamptz
}

type handlerPage struct {
	Standing      standing
	Totals        totals
	Definition    definition
	Activity      charts
	Setbacks      []*group
	Preview       []forecast
	PreviewError  string
	Recent        []task
	RecentAmong   int64
	Timers        []timer
	Schedules     []schedule
	Subscriptions []subscription
}

func (d *dashboard) handler(r *http.Request) (page, error) {
	name, err := d.handlerNamed(r, "name")
	if err != nil {
		return page{}, err
	}
	ctx, reads := r.Context(), d.db.reads
	s, err := d.standing(ctx, name)
	if err != nil {
		return page{}, err
	}
	definitions, err := records[definition](ctx, reads, "definition", args{"handler": name})
	if err != nil {
		return page{}, err
	}
	p := handlerPage{Standing: s, Totals: total(name, []standing{s}), Definition: definitions[0], RecentAmong: int64(d.db.budget / 10)}
	if p.Activity, err = d.activity(r, name); err != nil {
		return page{}, err
	}
	retries, err := records[mishap](ctx, reads, "setbacks", args{"handler": name, "sample": d.db.budget / 1000})
	if err != nil {
		return page{}, err
	}
	p.Setbacks = firstOf(groupByError(retries), shortList)
	if p.Recent, err = d.list(ctx, "recent", args{"handler": name, "sample": p.RecentAmong, "rows": shortList}); err != nil {
		return page{}, err
	}
	params := args{"handler": name, "rows": pageRows}
	if p.Timers, err = records[timer](ctx, reads, "timers", params); err != nil {
		return page{}, err
	}
	if p.Schedules, err = records[schedule](ctx, reads, "schedules", params); err != nil {
		return page{}, err
	}
	if p.Subscriptions, err = records[subscription](ctx, reads, "subscriptions", params); err != nil {
		return page{}, err
	}
	// The preview runs the handler's own SQL. If that fails, the page is needed all the more.
	if s.Due > 0 {
		if p.Preview, err = records[forecast](ctx, reads, "preview", args{"handler": name, "rows": shortList}); err != nil {
			p.PreviewError = explain(err).Message
		}
	}
	return page{Template: "handler", Title: name, Live: true, Data: p}, nil
}
