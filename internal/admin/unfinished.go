package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

type tab struct{ Name, Title, query string }

var tabs = []tab{
	{"waiting", "Waiting", "waiting"},
	{"later", "Not yet due", "waiting"},
	{"running", "Running", "running"},
	{"held", "Held", "held"},
}

// unfinished lists due.tasks.
func (d *dashboard) unfinished(r *http.Request) (page, error) {
	f, err := d.filter(r)
	if err != nil {
		return page{}, err
	}
	f.Tab = cmp.Or(r.Form.Get("tab"), "waiting")
	i := slices.IndexFunc(tabs, func(t tab) bool { return t.Name == f.Tab })
	if i < 0 {
		return page{}, badInput("tab is %.40q; give waiting, later, running or held", f.Tab)
	}
	fromID, err := wholeNumber(r, "from_id")
	if err != nil {
		return page{}, err
	}
	fromAt := "-infinity"
	if f.Tab == "later" {
		fromAt = "now"
	}
	tasks, err := d.list(r.Context(), tabs[i].query,
		args{"handler": f.Handler, "rows": pageRows + 1, "from_at": cmp.Or(r.Form.Get("from_at"), fromAt), "from_id": fromID})
	if err != nil {
		return page{}, err
	}

	var next string
	more := len(tasks) > pageRows
	if more && tabs[i].query == "waiting" {
		first := tasks[pageRows]
		next = link("tasks", url.Values{"handler": {f.Handler}, "tab": {f.Tab}, "from_at": {literal(first.At)}, "from_id": {fmt.Sprint(first.ID)}})
	}
	return page{Template: "tasks", Title: "Tasks", Data: struct {
		Filter filter
		Tabs   []tab
		Tasks  []task
		More   bool
		Next   string
	}{f, tabs, firstOf(tasks, pageRows), more, next}}, nil
}

// literal writes a time so that Postgres reads it back exactly.
func literal(t pgtype.Timestamptz) string {
	if t.InfinityModifier != pgtype.Finite {
		return t.InfinityModifier.String()
	}
	return t.Time.UTC().Format(time.RFC3339Nano)
}
