package admin

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgdue/pgdue/internal/status"
)

// tolerableLag is the most seconds by which a handler is behind without being called so.
const tolerableLag = 30

// standing is a handler's status, with what would explain a lag.
type standing struct {
	status.Handler
	Obstacles obstacles
}

type obstacles struct {
	Name, Kind  string
	Concurrency *int64
	Limited     bool
	// Error is why one of its next tasks is being retried.
	Error string
}

// standings reads one handler, without its counts, or all.
func (d *dashboard) standings(ctx context.Context, handler string) ([]standing, error) {
	var statuses []status.Handler
	err := d.db.reads.use(ctx, func(ctx context.Context, conn *pgxpool.Conn) (err error) {
		if handler == "" {
			statuses, err = status.Read(ctx, conn)
		} else {
			statuses, err = status.ReadUpTo(ctx, conn, 0)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	found, err := records[obstacles](ctx, d.db.reads, "obstacles", args{"handler": handler})
	var standings []standing
	for _, s := range statuses {
		if i := slices.IndexFunc(found, func(o obstacles) bool { return o.Name == s.Name }); i >= 0 {
			standings = append(standings, standing{s, found[i]})
		}
	}
	return standings, err
}

// standing reads one handler, with counts that go further than the overview's.
func (d *dashboard) standing(ctx context.Context, handler string) (standing, error) {
	counts, err := records[struct{ Waiting, Due, Dead int64 }](ctx, d.db.reads, "counts", args{"handler": handler, "cap": d.db.budget})
	if err != nil {
		return standing{}, err
	}
	found, err := d.standings(ctx, handler)
	if err != nil {
		return standing{}, err
	}
	if len(found) == 0 {
		return standing{}, notFound("the handler %q has just been deleted", handler)
	}
	s := found[0]
	s.Waiting, s.Due, s.Dead, s.Cap = counts[0].Waiting, counts[0].Due, counts[0].Dead, int64(d.db.budget)
	return s, nil
}

// Count returns one of the counts, marked if it reached the cap.
func (s standing) Count(n int64) count { return count{N: min(n, s.Cap), Capped: n >= s.Cap} }

// health is the most pressing thing to say of a handler.
type health struct {
	// Urgency is zero when all is well.
	Urgency int
	Tone    string
	Label   string
	Reason  string
}

// Health says whether the handler's tasks are being run, and if not, why.
func (s standing) Health() health {
	switch behind := s.LagSeconds > tolerableLag; {
	case s.Problem != nil:
		return health{5, "bad", "problem", *s.Problem}
	case s.Braked:
		return health{4, "bad", "braked", "It reached its rate_limit and paused itself. Check its preview before you resume it."}
	case s.Paused:
		return health{1, "warn", "paused", "Its tasks wait until it is resumed."}
	case !s.Served:
		return health{3, "bad", "no daemon", "No live daemon runs it. Start one, or check PGDUE_HANDLERS."}
	case s.Obstacles.Error != "":
		return health{2, "warn", "retrying", s.Obstacles.Error}
	case behind && s.Obstacles.Limited:
		return health{2, "warn", "behind", "It has a rate_limit, which may be holding it back."}
	case behind && s.Obstacles.Concurrency != nil && s.Running >= *s.Obstacles.Concurrency:
		return health{2, "warn", "behind", "All of its concurrency is in use. Raise that, or speed up the receiver."}
	case behind:
		return health{2, "warn", "behind", "Its tasks have come due faster than they finish."}
	}
	return health{0, "good", "active", ""}
}

// totals sum the counts of one or more handlers.
type totals struct {
	// Handler is empty for the sum of all.
	Handler                     string
	Waiting, Due, Running, Dead count
	Lag                         float64
}

// Behind is true for a lag that should stand out.
func (t totals) Behind() bool { return t.Lag > tolerableLag }

func total(handler string, standings []standing) totals {
	t := totals{Handler: handler}
	for _, s := range standings {
		t.Waiting.add(s.Count(s.Waiting))
		t.Due.add(s.Count(s.Due))
		t.Dead.add(s.Count(s.Dead))
		t.Running.N += s.Running
		t.Lag = max(t.Lag, s.LagSeconds)
	}
	return t
}
