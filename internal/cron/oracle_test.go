package cron_test

import (
	"archive/zip"
	"fmt"
	"go/build"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/cron"
)

// field is a random field's text, and what that text means.
type field struct {
	text   string
	values [60]bool
}

// randomField makes a field that often holds near, so that ticks gather around a clock change.
func randomField(r *rand.Rand, low, high, near int) field {
	var f field
	var items []string
	for range 1 + r.IntN(2) {
		from, to, step := near, near, 1
		if r.IntN(4) == 0 {
			from = low + r.IntN(high-low+1)
			to = from
		}
		item := fmt.Sprint(from)
		switch r.IntN(8) {
		case 0:
			item, from, to = "*", low, high
		case 1:
			from, to, step = low, high, 2+r.IntN(5)
			item = fmt.Sprintf("*/%d", step)
		case 2:
			to, step = from+r.IntN(high-from+1), 1+r.IntN(3)
			item = fmt.Sprintf("%d-%d/%d", from, to, step)
		}
		for value := from; value <= to; value += step {
			f.values[value] = true
		}
		items = append(items, item)
	}
	f.text = strings.Join(items, ",")
	return f
}

// oracle is a five-field spec, and the rules of the manual applied in the plainest way.
type oracle struct{ minute, hour, day, month, weekday field }

func (o *oracle) spec() string {
	return strings.Join([]string{o.minute.text, o.hour.text, o.day.text, o.month.text, o.weekday.text}, " ")
}

func (o *oracle) matches(wall time.Time) bool {
	if !o.minute.values[wall.Minute()] || !o.hour.values[wall.Hour()] || !o.month.values[wall.Month()] {
		return false
	}
	day := o.day.values[wall.Day()] || strings.HasSuffix(o.day.text, "L") && wall.AddDate(0, 0, 1).Month() != wall.Month()
	weekday := o.weekday.values[wall.Weekday()] || o.weekday.values[7] && wall.Weekday() == time.Sunday
	if o.day.text[0] == '*' || o.weekday.text[0] == '*' {
		return day && weekday
	}
	return day || weekday
}

// ticks watches a clock that shows walls[i] at i minutes after start.
func (o *oracle) ticks(start time.Time, walls []time.Time) (ticks []time.Time) {
	bothPasses := strings.ContainsAny(o.minute.text+o.hour.text, "*-/")
	highest := walls[0]
	for i := 1; i < len(walls); i++ {
		fires := bothPasses && o.matches(walls[i])
		for highest.Before(walls[i]) {
			highest = highest.Add(time.Minute)
			fires = fires || o.matches(highest)
		}
		if fires {
			ticks = append(ticks, start.Add(time.Duration(i)*time.Minute))
		}
	}
	return ticks
}

func wallOf(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), 0, 0, time.UTC)
}

func TestEveryZoneAgreesWithAMinuteByMinuteOracle(t *testing.T) {
	zones, err := zip.OpenReader(filepath.Join(build.Default.GOROOT, "lib/time/zoneinfo.zip"))
	if err != nil {
		t.Fatal(err)
	}
	defer zones.Close()

	r := rand.New(rand.NewPCG(1, 2))
	changes := 0
	for _, file := range zones.File {
		zone, err := cron.Zone(file.Name)
		if err != nil {
			t.Fatal(err)
		}
		// The present, the day that Samoa skipped, and one more year of listed or of computed changes.
		for _, year := range []int{2027, 2011, 1980 + r.IntN(80)} {
			day := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC).In(zone)
			compareAround(t, r, day)
			for range 366 {
				if jumps(day, day.Add(24*time.Hour)) {
					compareAround(t, r, day)
					changes++
				}
				day = day.Add(24 * time.Hour)
			}
		}
	}
	if changes < 1000 {
		t.Fatalf("only %d clock changes were found", changes)
	}
}

func jumps(from, to time.Time) bool { return wallOf(to).Sub(wallOf(from)) != to.Sub(from) }

// compareAround tries a few random specs on the 24 hours from day, and 18 to either side.
func compareAround(t *testing.T, r *rand.Rand, day time.Time) {
	t.Helper()
	start := day.Add(-18 * time.Hour)
	walls := make([]time.Time, 60*60)
	near := wallOf(day)
	for i := range walls {
		walls[i] = wallOf(start.Add(time.Duration(i) * time.Minute))
		if i > 0 && walls[i].Sub(walls[i-1]) != time.Minute {
			near = walls[i-1]
		}
	}
	end := start.Add(time.Duration(len(walls)) * time.Minute)

	for range 4 {
		at := near.Add(time.Duration(r.IntN(150)-75) * time.Minute)
		o := oracle{
			randomField(r, 0, 59, at.Minute()), randomField(r, 0, 23, at.Hour()), randomField(r, 1, 31, at.Day()),
			randomField(r, 1, 12, int(at.Month())), randomField(r, 0, 7, int(at.Weekday())),
		}
		if r.IntN(4) == 0 {
			o.day.text += ",L"
		}
		want := o.ticks(start, walls)
		schedule, err := cron.Parse(o.spec(), day.Location())
		if err != nil {
			if want != nil || !strings.Contains(err.Error(), "never fire") {
				t.Fatal(err)
			}
			continue
		}
		var got []time.Time
		for tick := schedule.Next(start); tick.Before(end); tick = schedule.Next(tick) {
			got = append(got, tick)
		}
		if !slices.EqualFunc(got, want, time.Time.Equal) {
			t.Fatalf("%q in %s after %s:\ngot  %v\nwant %v", o.spec(), day.Location(), start, got, want)
		}
		if len(want) < 2 {
			continue
		}
		// The answer is the same from anywhere between two ticks.
		i := r.IntN(len(want) - 1)
		between := want[i].Add(1 + time.Duration(r.Int64N(int64(want[i+1].Sub(want[i])-1))))
		if next, last := schedule.Next(between), schedule.Last(want[0], between); !next.Equal(want[i+1]) || !last.Equal(want[i]) {
			t.Fatalf("%q in %s: %s lies between %s and %s, not %s and %s", o.spec(), day.Location(), between, want[i], want[i+1], last, next)
		}
	}
}
