package admin

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func FuzzWhenIsInRangeHoweverItIsSpelled(f *testing.F) {
	for _, typed := range []string{
		"now", "Never", "in 2 hours and 5 min", "+3d", "1.5w, 2s", "36500d", "99999999999999999999s", "-1h", "1 month",
		"2030-01-31T09:00:00.5+05:45", "2030-01-31 09:00 UTC", "0000-01-01", "2030-02-30", "\xff\x00",
	} {
		f.Add(typed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		got, err := parseWhen(typed)
		if err != nil {
			if message := err.Error(); !utf8.ValidString(message) || len(message) > 1000 {
				t.Fatalf("%q is refused with %q", typed, message)
			}
			return
		}
		if got.delay < 0 || got.delay.Seconds() > longestDelay || got.at.Valid && got.delay != 0 {
			t.Fatalf("%q gives %+v", typed, got)
		}
		again, err := parseWhen("\t" + strings.ToUpper(strings.ReplaceAll(typed, " ", "  ")) + "\n")
		if err != nil || again.delay != got.delay || !again.at.Time.Equal(got.at.Time) || again.at.InfinityModifier != got.at.InfinityModifier {
			t.Fatalf("%q gives %+v, but %+v in capitals (%v)", typed, got, again, err)
		}
	})
}

func FuzzWhenReadsWhatWasMeant(f *testing.F) {
	f.Add(uint32(1_900_000_000), int8(23))
	f.Add(uint32(0), int8(-48))
	f.Fuzz(func(t *testing.T, seconds uint32, quarterHours int8) {
		at := time.Unix(int64(seconds), 0).In(time.FixedZone("", int(quarterHours%57)*15*60))
		for _, typed := range []string{
			at.Format(time.RFC3339), at.Format("2006-01-02 15:04:05 -0700"), at.UTC().Format(time.DateTime), at.UTC().Format(time.DateTime + " MST"),
		} {
			if got, err := parseWhen(typed); err != nil || !got.at.Time.Equal(at) {
				t.Fatalf("%q gives %s (%v)", typed, got.at.Time, err)
			}
		}
		delay := time.Duration(seconds/2) * time.Second
		for _, typed := range []string{delay.String(), fmt.Sprintf("in %d days and %d seconds", seconds/2/day, seconds/2%day)} {
			if got, err := parseWhen(typed); err != nil || got.delay.Round(time.Millisecond) != delay {
				t.Fatalf("%q gives %s (%v)", typed, got.delay, err)
			}
		}
	})
}
