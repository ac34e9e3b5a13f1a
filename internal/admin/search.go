package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/pgdue/pgdue/internal/status"
)

// timelineRows is the most finished tasks, and the most unfinished ones, that a timeline shows.
const timelineRows = 100

type searchPage struct {
	Key   string
	Tasks []task
	Cut   bool
	// TaskID and Handler are what else the typed text could mean.
	TaskID  int64
	Handler string
}

func (d *dashboard) search(r *http.Request) (page, error) {
	typed := r.Form.Get("key")
	p := searchPage{Key: typed}
	if typed == "" {
		return page{Template: "search", Title: "Search", Data: p}, nil
	}
	rows := min(timelineRows, d.db.budget/100)
	for _, key := range status.KeySpellings(typed) {
		ids, err := values[int64](r.Context(), d.db.reads, "key", args{"key": key, "rows": rows})
		if err != nil {
			return page{}, err
		}
		if len(ids) > 0 {
			p.Key, p.Cut = key, len(ids) >= rows
			if p.Tasks, err = d.load(r.Context(), ids, forTimeline); err != nil {
				return page{}, err
			}
			break
		}
	}
	slices.SortFunc(p.Tasks, func(a, b task) int {
		return cmp.Or(cmp.Compare(a.At.InfinityModifier, b.At.InfinityModifier), a.At.Time.Compare(b.At.Time), cmp.Compare(a.ID, b.ID))
	})
	if len(p.Tasks) == 0 {
		if err := d.suggest(r, &p, status.BareKey(typed)); err != nil {
			return page{}, err
		}
	}
	return page{Template: "search", Title: "Key " + p.Key, Live: true, Data: p}, nil
}

func (d *dashboard) suggest(r *http.Request, p *searchPage, text string) error {
	if id, err := strconv.ParseInt(text, 10, 64); err == nil {
		rows, err := d.load(r.Context(), []int64{id}, forList)
		if len(rows) > 0 {
			p.TaskID = id
		}
		return err
	}
	names, err := values[string](r.Context(), d.db.reads, "handler_names", nil)
	if i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, text) }); i >= 0 {
		p.Handler = names[i]
	}
	return err
}
