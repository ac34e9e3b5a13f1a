// Package cron reads cron specs, and finds their ticks in a time zone. It never reads a clock.
package cron

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	robfig "github.com/robfig/cron/v3"
)

const (
	maxLength = 1000
	maxEvery  = 100 * 365 * 24 * time.Hour
)

// Schedule is a spec in a time zone.
type Schedule struct {
	zone *time.Location
	// every is the interval of an @every spec, which uses none of what follows.
	every time.Duration

	seconds, minutes, hours, days, months, weekdays set
	lastDay                                         bool
	// eitherDay says that the day of the month or of the week may match, and not only both.
	eitherDay bool
	// bothPasses says that a time which the clock shows twice is two ticks.
	bothPasses bool
}

// set has a bit for each value of a field.
type set uint64

func (s set) has(value int) bool { return s>>value&1 == 1 }

var shorthands = map[string]string{
	"@yearly":   "0 0 1 1 *",
	"@annually": "0 0 1 1 *",
	"@monthly":  "0 0 1 * *",
	"@weekly":   "0 0 * * 0",
	"@daily":    "0 0 * * *",
	"@midnight": "0 0 * * *",
	"@hourly":   "0 * * * *",
}

var spacedComma = regexp.MustCompile(`\s*,\s*\b`)

// Parse reads a spec whose times are those of the zone.
func Parse(spec string, zone *time.Location) (*Schedule, error) {
	if len(spec) > maxLength {
		return nil, fmt.Errorf("cron is %d bytes; the most is %d", len(spec), maxLength)
	}
	s := &Schedule{zone: zone}
	if err := s.read(strings.Fields(spacedComma.ReplaceAllString(strings.ToLower(spec), ","))); err != nil {
		return nil, fmt.Errorf("cron %q: %w", spec, err)
	}
	return s, nil
}

func (s *Schedule) read(words []string) error {
	switch text := strings.Join(words, " "); {
	case shorthands[text] != "":
		return s.read(strings.Fields(shorthands[text]))
	case strings.HasPrefix(text, "@every"):
		return s.readEvery(strings.TrimPrefix(strings.Join(words, ""), "@every"))
	case strings.HasPrefix(text, "@"):
		return errors.New("give @yearly, @monthly, @weekly, @daily, @hourly, or @every and an interval")
	case strings.Contains(text, "tz="):
		return errors.New("give the zone as timezone, and leave it out of the spec")
	case len(words) == 5:
		return s.readFields(slices.Concat([]string{"0"}, words))
	case len(words) == 6:
		return s.readFields(words)
	default:
		return fmt.Errorf("give 5 fields (minute, hour, day of month, month, day of week), or 6 with seconds first, not %d", len(words))
	}
}

func (s *Schedule) readEvery(interval string) (err error) {
	s.every, err = time.ParseDuration(interval)
	if err != nil || s.every < time.Second || s.every > maxEvery || s.every%time.Second != 0 {
		return errors.New("give @every a whole number of seconds from 1s to 100 years, written like 90s, 15m or 36h")
	}
	return nil
}

func (s *Schedule) readFields(words []string) error {
	for i, values := range []*set{&s.seconds, &s.minutes, &s.hours, &s.days, &s.months, &s.weekdays} {
		for item := range strings.SplitSeq(words[i], ",") {
			if values == &s.days && item == "l" {
				s.lastDay = true
				continue
			}
			more, err := fields[i].read(item)
			if err != nil {
				return err
			}
			*values |= more
		}
	}
	// As in crontab, it is the first character that makes a day field unrestricted: */2 counts.
	s.eitherDay = !strings.ContainsAny(words[3][:1]+words[5][:1], "*?")
	s.bothPasses = strings.ContainsAny(strings.Join(words[:3], ""), "*?-/")

	if s.nextOnWall(time.Unix(0, 0).UTC()).IsZero() {
		return errors.New("it can never fire, since none of its months has such a day; for a month's last day give L")
	}
	return nil
}

type field struct {
	name, allowed string
	// largestStep is the field's whole cycle. A longer step would silently mean the same.
	largestStep int
	parse       func(item string) (set, error)
}

var fields = []field{
	{"second", "0 to 59", 60, parseAs(robfig.Second, func(s *robfig.SpecSchedule) uint64 { return s.Second })},
	{"minute", "0 to 59", 60, parseMinutes},
	{"hour", "0 to 23", 24, parseAs(robfig.Hour, func(s *robfig.SpecSchedule) uint64 { return s.Hour })},
	{"day of month", "1 to 31 or L", 31, parseAs(robfig.Dom, func(s *robfig.SpecSchedule) uint64 { return s.Dom })},
	{"month", "1 to 12 or jan to dec", 12, parseAs(robfig.Month, func(s *robfig.SpecSchedule) uint64 { return s.Month })},
	{"day of week", "0 to 7 or sun to sat", 7, parseWeekdays},
}

// itemShape is stricter than the library, which reads *-5 as * and an empty item as no value.
var itemShape = regexp.MustCompile(`^(?:[*?]|\w+(?:-\w+)?)(?:/(\d+))?$`)

func (f field) read(item string) (set, error) {
	if shape := itemShape.FindStringSubmatch(item); shape != nil {
		if step, _ := strconv.Atoi(shape[1]); step > f.largestStep {
			return 0, fmt.Errorf("%s is %q; give a step of at most %d, or use @every", f.name, item, f.largestStep)
		}
		if values, err := f.parse(item); err == nil {
			return values, nil
		}
	}
	return 0, fmt.Errorf("%s is %q; give %s, alone or in a list (a,b), a rising range (a-b) or a step (*/n)", f.name, item, f.allowed)
}

// parseAs has the library parse one field alone, so that an error can name the field.
func parseAs(option robfig.ParseOption, pick func(*robfig.SpecSchedule) uint64) func(string) (set, error) {
	return func(item string) (set, error) {
		parsed, err := robfig.NewParser(option).Parse(item)
		if err != nil {
			return 0, err
		}
		return set(pick(parsed.(*robfig.SpecSchedule))), nil
	}
}

var parseMinutes = parseAs(robfig.Minute, func(s *robfig.SpecSchedule) uint64 { return s.Minute })

var (
	weekdayNames = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
	weekdayItem  = regexp.MustCompile(`^0?([*?]|[0-7]|[a-z]{3})(?:-0?([0-7]|[a-z]{3}))?(/\d+)?$`)
)

// parseWeekdays reads the days as numbers from 0 to 7, since the library's own weekdays end at 6.
func parseWeekdays(item string) (set, error) {
	parts := weekdayItem.FindStringSubmatch(item)
	if parts == nil {
		return 0, errors.New("not a weekday")
	}
	first, last, step := weekdayNumber(parts[1]), weekdayNumber(parts[2]), parts[3]
	switch {
	case first == "*" || first == "?":
		first, last = "0", "6"
	case last == "" && step != "", last == "0" && first != "0":
		last = "7"
	case last == "":
		last = first
	}
	days, err := parseMinutes(first + "-" + last + step)
	return days | days>>7, err
}

func weekdayNumber(day string) string {
	if number := slices.Index(weekdayNames, day); number >= 0 {
		return strconv.Itoa(number)
	}
	return day
}
