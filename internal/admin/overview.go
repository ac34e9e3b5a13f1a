package admin

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgdue/pgdue/scheduler"
)

type daemon struct {
	Host              string
	StartedAt, SeenAt pgtype.Timestamptz
	Handlers, Running int64
}

func (d *dashboard) overview(r *http.Request) (page, error) {
	ctx := r.Context()
	standings, err := d.standings(ctx, "")
	if err != nil {
		return page{}, err
	}
	daemons, err := records[daemon](ctx, d.db.reads, "daemons", args{"lease": scheduler.LeaseLength})
	if err != nil {
		return page{}, err
	}
	activity, err := d.activity(r, "")
	if err != nil {
		return page{}, err
	}

	slices.SortStableFunc(standings, func(a, b standing) int {
		return cmp.Or(cmp.Compare(b.Health().Urgency, a.Health().Urgency), cmp.Compare(min(b.Dead, 1), min(a.Dead, 1)))
	})
	shown := standings
	if !r.Form.Has("all") {
		shown = firstOf(standings, pageRows)
	}
	return page{Template: "overview", Title: "Overview", Live: true, Data: struct {
		Totals   totals
		Handlers []standing
		All      int
		Daemons  []daemon
		Activity charts
	}{total("", standings), shown, len(standings), daemons, activity}}, nil
}
