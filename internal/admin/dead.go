package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
)

// selection is all dead tasks, a handler's, or those of a handler whose errors have one pattern.
type selection struct {
	Handler  string
	Error    *string
	handlers []string
}

func (d *dashboard) selection(r *http.Request) (s selection, err error) {
	if r.Form.Has("error") {
		s.Error = new(r.Form.Get("error"))
	}
	if s.Handler, err = d.handlerNamed(r, "handler"); err != nil || s.Handler != "" {
		s.handlers = []string{s.Handler}
		return s, err
	}
	s.handlers, err = values[string](r.Context(), d.db.reads, "dead_handlers", nil)
	return s, err
}

// Fields name the selection in a form or a link.
func (s selection) Fields() url.Values {
	fields := url.Values{"handler": {s.Handler}}
	if s.Error != nil {
		fields.Set("error", *s.Error)
	}
	return fields
}

func (s selection) excludes(m mishap) bool { return s.Error != nil && m.pattern() != *s.Error }

// deadSample is the newest of a selection.
type deadSample struct {
	tasks  []mishap
	groups []*group
	total  count
}

func (d *dashboard) sampleDead(ctx context.Context, s selection) (deadSample, error) {
	share := max(2, d.db.budget/40/max(len(s.handlers), 1))
	tasks, err := records[mishap](ctx, d.db.reads, "dead", args{"handlers": s.handlers, "sample": share})
	read := map[string]int{}
	var capped bool
	for _, m := range tasks {
		read[m.Handler]++
		capped = capped || read[m.Handler] == share
	}
	tasks = slices.DeleteFunc(tasks, s.excludes)
	groups := groupByError(tasks)
	for _, g := range groups {
		g.Tasks.Capped = read[g.Handler] == share
	}
	return deadSample{tasks, groups, count{int64(len(tasks)), capped}}, err
}

func (d *dashboard) deadLetters(r *http.Request) (page, error) {
	f, err := d.filter(r)
	if err != nil {
		return page{}, err
	}
	s, err := d.selection(r)
	if err != nil {
		return page{}, err
	}
	skip, err := wholeNumber(r, "skip")
	if err != nil {
		return page{}, err
	}
	sample, err := d.sampleDead(r.Context(), s)
	if err != nil {
		return page{}, err
	}
	rest := sample.tasks[min(skip, sample.total.N):]
	tasks, err := d.latest(r.Context(), idsOf(firstOf(rest, pageRows)))
	if err != nil {
		return page{}, err
	}

	var next string
	if len(rest) > pageRows {
		fields := s.Fields()
		fields.Set("skip", fmt.Sprint(skip+pageRows))
		next = link("dead", fields)
	}
	return page{Template: "dead", Title: "Dead letters", Data: struct {
		Filter    filter
		Selection selection
		Total     count
		Groups    []*group
		AllGroups int
		Tasks     []task
		Next      string
	}{f, s, sample.total, firstOf(sample.groups, pageRows), len(sample.groups), tasks, next}}, nil
}
