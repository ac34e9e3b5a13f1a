package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5/pgtype"
)

// printable spells out what a terminal would obey, since keys and errors come from outside.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// localTime is in the zone of the machine that runs the command, which TZ sets.
func localTime(at pgtype.Timestamptz) string {
	if at.InfinityModifier != pgtype.Finite {
		return at.InfinityModifier.String()
	}
	return at.Time.Local().Format("2006-01-02 15:04:05 MST")
}

// roughly gives a length of time as people say it: 1.5s, 2m5s, 3.2d.
func roughly(seconds float64) string {
	const day = 24 * 60 * 60
	length := time.Duration(seconds * float64(time.Second))
	switch {
	case seconds >= 2*day:
		return fmt.Sprintf("%.1fd", seconds/day)
	case seconds >= 10:
		return length.Round(time.Second).String()
	default:
		return length.Round(10 * time.Millisecond).String()
	}
}

func plural(count int64, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
