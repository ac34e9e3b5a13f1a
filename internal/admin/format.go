package admin

import (
	"fmt"
	"html/template"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// Lengths in seconds. A [time.Duration] cannot hold the centuries that run_at can.
const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
	year   = 365 * day
)

func formats(now func() time.Time) template.FuncMap {
	return template.FuncMap{
		"number":   number,
		"span":     span,
		"interval": interval,
		"stamp":    stamp,
		"relative": func(t pgtype.Timestamptz) string { return relative(t, now()) },
		"clock":    func() string { return now().UTC().Format(time.TimeOnly) },
	}
}

// count is a number that may have been cut short.
type count struct {
	N      int64
	Capped bool
}

func (c *count) add(other count) { c.N, c.Capped = c.N+other.N, c.Capped || other.Capped }

func (c count) String() string {
	if c.Capped {
		return number(c.N) + "+"
	}
	return number(c.N)
}

// of puts the count before a noun: "1 task", "5,000+ tasks".
func (c count) of(noun string) string {
	if c != (count{N: 1}) {
		noun += "s"
	}
	return c.String() + " " + noun
}

func number(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

func shortNumber(n float64) string {
	switch {
	case n >= 1e6:
		return fmt.Sprintf("%gM", n/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%gk", n/1e3)
	}
	return fmt.Sprintf("%g", n)
}

// span rounds a length of time to one unit.
func span(seconds float64) string {
	size, unit := 0.001, "ms"
	switch {
	case seconds >= 2*year:
		size, unit = year, "years"
	case seconds >= 2*day:
		size, unit = day, "days"
	case seconds >= hour:
		size, unit = hour, "h"
	case seconds >= minute:
		size, unit = minute, "min"
	case seconds >= 1:
		size, unit = 1, "s"
	}
	n := math.Round(10*seconds/size) / 10
	if n >= 10 {
		n = math.Round(n)
	}
	return strconv.FormatFloat(n, 'f', -1, 64) + " " + unit
}

// interval spells out a setting exactly, without its sign.
func interval(i pgtype.Interval) string {
	var parts []string
	add := func(n int64, unit string) {
		if n != 0 {
			parts = append(parts, count{N: max(n, -n)}.of(unit))
		}
	}
	add(int64(i.Months), "month")
	add(int64(i.Days), "day")
	add(i.Microseconds/(hour*1e6), "hour")
	add(i.Microseconds/(minute*1e6)%60, "minute")
	add(i.Microseconds/1e6%60, "second")
	add(i.Microseconds/1e3%1000, "millisecond")
	if parts == nil {
		return "0 seconds"
	}
	return strings.Join(parts, " ")
}

func stamp(t pgtype.Timestamptz) string {
	if t.InfinityModifier != pgtype.Finite {
		return t.InfinityModifier.String()
	}
	return t.Time.UTC().Format(time.DateTime) + " UTC"
}

func relative(t pgtype.Timestamptz, now time.Time) string {
	switch ahead := float64(t.Time.Unix() - now.Unix()); {
	case t.InfinityModifier == pgtype.Infinity:
		return "never"
	case math.Abs(ahead) < 2:
		return "now"
	case ahead > 0:
		return "in " + span(ahead)
	default:
		return span(-ahead) + " ago"
	}
}
