package cron

import "time"

const (
	day = 24 * time.Hour
	// longestWait is the most years between two ticks: those of a 29 February that must be a Sunday.
	longestWait = 40
)

// Next returns the first tick after t. An @every spec counts from t.
//
// It searches one stretch of constant UTC offset at a time. Within one, wall time and real time run together.
func (s *Schedule) Next(t time.Time) time.Time {
	t = t.Truncate(time.Second).In(s.zone)
	if s.every > 0 {
		return t.Add(s.every)
	}
	for t = t.Add(time.Second); ; {
		start, end := t.ZoneBounds()
		offset := offsetAt(t)
		from := t.UTC().Add(offset)
		if !start.IsZero() {
			// The clock showed this when it was changed.
			changedAt := start.UTC().Add(offsetAt(start.Add(-time.Second)))
			skipped := t.Equal(start) && changedAt.Before(from)
			repeated := changedAt.After(from)
			if skipped || repeated && !s.bothPasses {
				from = changedAt
			}
		}

		tick := s.nextOnWall(from).Add(-offset).In(s.zone)
		if tick.Before(t) {
			return t // a skipped time fires at the end of the gap
		}
		if !end.IsZero() && !end.After(t) {
			// Past a zone's listed changes, ZoneBounds ends a leap year a day early.
			end = end.Add(day)
		}
		if end.IsZero() || tick.Before(end) {
			return tick
		}
		t = end
	}
}

// Last returns the latest tick before limit, given an earlier one. It does not visit those between.
func (s *Schedule) Last(tick, limit time.Time) time.Time {
	if s.every > 0 {
		return tick.Add((limit.Sub(tick) - 1).Truncate(s.every))
	}
	// Each round takes one step, then halves what is left. No tick lies between beyond and limit.
	for beyond := limit; ; {
		next := s.Next(tick)
		if !next.Before(limit) {
			return tick
		}
		tick = next
		middle := tick.Add(beyond.Sub(tick) / 2)
		if next = s.Next(middle); next.Before(limit) {
			tick = next
		} else {
			beyond = middle
		}
	}
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

// nextOnWall returns the first match at or after a wall time, or zero if there is none. Wall times are held as UTC.
func (s *Schedule) nextOnWall(t time.Time) time.Time {
	for end := t.AddDate(longestWait+1, 0, 0); t.Before(end); {
		hour, minute, second := t.Clock()
		switch {
		case !s.months.has(int(t.Month())):
			t = time.Date(t.Year(), t.Month()+1, 1, 0, 0, 0, 0, time.UTC)
		case !s.firesOn(t):
			t = t.Truncate(day).Add(day)
		case !s.hours.has(hour):
			t = t.Truncate(time.Hour).Add(time.Hour)
		case !s.minutes.has(minute):
			t = t.Truncate(time.Minute).Add(time.Minute)
		case !s.seconds.has(second):
			t = t.Add(time.Second)
		default:
			return t
		}
	}
	return time.Time{}
}

func (s *Schedule) firesOn(date time.Time) bool {
	ofMonth := s.days.has(date.Day()) || s.lastDay && date.Add(day).Day() == 1
	ofWeek := s.weekdays.has(int(date.Weekday()))
	if s.eitherDay {
		return ofMonth || ofWeek
	}
	return ofMonth && ofWeek
}
