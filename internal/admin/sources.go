package admin

import (
	"net/http"

	"github.com/jackc/pgx/v5/pgtype"
)

// Timers, schedules and subscriptions are the sources of tasks, beside the application's inserts.

const mostSources = 500

type timer struct {
	Handler, Problem, StatusColumn string
	Delay                          pgtype.Interval
	Target, SinceColumn, Timezone  *string
	WhenStatus                     []string
}

// Early is true for a timer that fires before its column's time.
func (t timer) Early() bool {
	return (int64(t.Delay.Months)*30+int64(t.Delay.Days))*day*1e6+t.Delay.Microseconds < 0
}

type schedule struct {
	Name, Cron, Timezone, Handler, Key, Missed, Problem string
	Paused, Overlap                                     bool
	NextRunAt                                           pgtype.Timestamptz
}

type subscription struct {
	Topic, Handler string
	Delay          pgtype.Interval
}

// sourcePage lists a table, with the query and the template of that name.
func sourcePage[T any](d *dashboard, name, title string) view {
	return func(r *http.Request) (page, error) {
		f, err := d.filter(r)
		if err != nil {
			return page{}, err
		}
		rows, err := records[T](r.Context(), d.db.reads, name, args{"handler": f.Handler, "rows": mostSources + 1})
		return page{Template: name, Title: title, Data: struct {
			Filter filter
			Rows   []T
			More   bool
		}{f, firstOf(rows, mostSources), len(rows) > mostSources}}, err
	}
}
