package admin

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// when is a time if at is valid, and otherwise a delay from the database's now.
type when struct {
	at    pgtype.Timestamptz
	delay time.Duration
}

const longestDelay = 100 * year

var (
	delayPart = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([a-z]+)(?: and |, ?| ?)`)
	// Months and years are left out, since their length is not fixed.
	units = map[string]float64{
		"s": 1, "sec": 1, "secs": 1, "second": 1, "seconds": 1,
		"m": minute, "min": minute, "mins": minute, "minute": minute, "minutes": minute,
		"h": hour, "hr": hour, "hrs": hour, "hour": hour, "hours": hour,
		"d": day, "day": day, "days": day,
		"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	}
	// isoJoints are the T, and any space before the zone.
	isoJoints = strings.NewReplacer(" utc", "Z", "utc", "Z", " z", "Z", "z", "Z", " +", "+", " -", "-", "t", " ")
)

// parseWhen reads a time as people type it. One without a zone is in UTC, as on every page.
func parseWhen(typed string) (when, error) {
	text := strings.ToLower(strings.Join(strings.Fields(typed), " "))
	switch text {
	case "now":
		return when{}, nil
	case "never", "infinity":
		return when{at: pgtype.Timestamptz{InfinityModifier: pgtype.Infinity, Valid: true}}, nil
	}
	if at, ok := parseTime(isoJoints.Replace(text)); ok {
		return when{at: pgtype.Timestamptz{Time: at, Valid: true}}, nil
	}
	if delay, ok := parseDelay(strings.TrimLeft(strings.TrimPrefix(text, "in "), "+ ")); ok {
		return when{delay: delay}, nil
	}
	return when{}, badInput(`the new time is %.60q; give a delay of up to 100 years such as "2 hours" or "3d", `+
		`a time such as "2030-01-31 09:00" (UTC, unless it has an offset), "now" or "never"`, typed)
}

func parseTime(text string) (time.Time, bool) {
	for _, layout := range []string{time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
			if at, err := time.Parse(layout+zone, text); err == nil {
				return at, true
			}
		}
	}
	return time.Time{}, false
}

func parseDelay(text string) (time.Duration, bool) {
	var seconds float64
	for {
		part := delayPart.FindStringSubmatch(text)
		if part == nil || units[part[2]] == 0 {
			return 0, false
		}
		n, _ := strconv.ParseFloat(part[1], 64) // too many digits give +Inf, which is refused below
		seconds += n * units[part[2]]
		if text = text[len(part[0]):]; text == "" {
			return time.Duration(seconds * float64(time.Second)), seconds <= longestDelay
		}
	}
}
