package cron_test

import (
	"strings"
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/cron"
)

func parse(t *testing.T, spec, zoneName string) *cron.Schedule {
	t.Helper()
	zone, err := cron.Zone(zoneName)
	if err != nil {
		t.Fatal(err)
	}
	schedule, err := cron.Parse(spec, zone)
	if err != nil {
		t.Fatal(err)
	}
	return schedule
}

func TestTicks(t *testing.T) {
	const monday = "2027-01-04T10:00:00Z"
	for _, c := range []struct{ spec, zone, from, want string }{
		{"*/20 * * * * *", "UTC", monday, "2027-01-04T10:00:20Z 2027-01-04T10:00:40Z"},
		{" 0\t9, 17  * JAN Mon-FRI\n", "utc", monday, "2027-01-04T17:00:00Z 2027-01-05T09:00:00Z"},
		{"@Daily", " asia/kathmandu ", monday, "2027-01-05T00:00:00+05:45"},
		{"@EVERY\t1M 30s", "UTC", "2027-01-04T10:00:00.7Z", "2027-01-04T10:01:30Z 2027-01-04T10:03:00Z"},
		{"0 0 * * 7", "UTC", monday, "2027-01-10T00:00:00Z 2027-01-17T00:00:00Z"},
		{"0 0 ? * sat-sun", "UTC", monday, "2027-01-09T00:00:00Z 2027-01-10T00:00:00Z 2027-01-16T00:00:00Z"},
		{"0 0 15,L 2 *", "UTC", "2027-02-20T00:00:00Z", "2027-02-28T00:00:00Z 2028-02-15T00:00:00Z 2028-02-29T00:00:00Z"},
		{"0 0 6 * fri", "UTC", monday, "2027-01-06T00:00:00Z 2027-01-08T00:00:00Z"},
		{"0 0 */2 * fri", "UTC", monday, "2027-01-15T00:00:00Z 2027-01-29T00:00:00Z"},
		{"0 0 29 2 *", "UTC", "2096-03-01T00:00:00Z", "2104-02-29T00:00:00Z"},
		{"0 0 29 2 */7", "Europe/Paris", "2088-03-01T00:00:00Z", "2128-02-29T00:00:00+01:00"},
		{"0 12 * * *", "Europe/Paris", "2040-12-30T12:00:00Z", "2040-12-31T12:00:00+01:00 2041-01-01T12:00:00+01:00"},

		{"30 2 * * *", "America/New_York", "2027-03-14T00:00:00Z", "2027-03-14T03:00:00-04:00 2027-03-15T02:30:00-04:00"},
		{"0,30 2,3 * * *", "America/New_York", "2027-03-14T00:00:00Z", "2027-03-14T03:00:00-04:00 2027-03-14T03:30:00-04:00"},
		{"30 1 * * *", "America/New_York", "2027-11-07T00:00:00Z", "2027-11-07T01:30:00-04:00 2027-11-08T01:30:00-05:00"},
		{"30 1-2 * * *", "America/New_York", "2027-11-07T00:00:00Z", "2027-11-07T01:30:00-04:00 2027-11-07T01:30:00-05:00"},
		{"*/30 59 1 * * *", "America/New_York", "2027-11-07T05:59:00Z", "2027-11-07T01:59:30-04:00 2027-11-07T01:59:00-05:00"},
		{"@hourly", "America/New_York", "2027-11-07T04:30:00Z", "2027-11-07T01:00:00-04:00 2027-11-07T01:00:00-05:00"},
		{"@every 24h", "America/New_York", "2027-03-13T17:00:00Z", "2027-03-14T13:00:00-04:00"},
		{"0 12 * * 5", "Africa/Cairo", "2026-04-20T00:00:00Z", "2026-04-24T12:00:00+03:00"},
		{"0 12 * * 6", "America/Santiago", "2026-09-05T17:00:00Z", "2026-09-12T12:00:00-03:00"},
		{"0 12 30 12 *", "Pacific/Apia", "2011-12-01T00:00:00Z", "2011-12-31T00:00:00+14:00"},
	} {
		schedule := parse(t, c.spec, c.zone)
		tick, err := time.Parse(time.RFC3339, c.from)
		if err != nil {
			t.Fatal(err)
		}
		for want := range strings.FieldsSeq(c.want) {
			if tick = schedule.Next(tick); tick.Format(time.RFC3339) != want {
				t.Errorf("%q in %s from %s: got %s, want %s", c.spec, c.zone, c.from, tick.Format(time.RFC3339), want)
			}
		}
	}
}

func TestLastSkipsDecadesOfTicks(t *testing.T) {
	limit := time.Unix(1_800_000_000, 0)
	for spec, want := range map[string]int64{"* * * * * *": 1_799_999_999, "@every 100s": 1_799_999_900, "@every 7s": 1_799_999_999} {
		if got := parse(t, spec, "Europe/Paris").Last(time.Unix(0, 0), limit).Unix(); got != want {
			t.Errorf("%q: got %d, want %d", spec, got, want)
		}
	}
}

var mistakes = map[string]string{
	"":                         "give 5 fields",
	"* * * * * * *":            "not 7",
	"60 * * * *":               `minute is "60"; give 0 to 59`,
	"60 * * * * *":             `second is "60"`,
	"*/90 * * * *":             "a step of at most 60",
	"*/0 * * * *":              `minute is "*/0"`,
	"*-5 * * * *":              `minute is "*-5"`,
	"1,,2 * * * *":             `minute is ""`,
	"0 22-2 * * *":             "a rising range",
	"0 0 0 * *":                `day of month is "0"`,
	"0 0 L-1 * *":              `day of month is "l-1"`,
	"0 0 * 13 *":               `month is "13"`,
	"0 0 * * 8":                `day of week is "8"`,
	"0 0 * * 5L":               `day of week is "5l"`,
	"0 0 30 2 *":               "can never fire",
	"0 0 31 4,6 *":             "can never fire",
	"TZ=UTC":                   "give the zone as timezone",
	"CRON_TZ=UTC 0 0 * * *":    "give the zone as timezone",
	"@reboot":                  "give @yearly",
	"@every -5s":               "whole number of seconds",
	"@every 1500ms":            "whole number of seconds",
	"@every 1d":                "like 90s",
	strings.Repeat("1,", 1000): "the most is 1000",
}

func TestMistakesAreExplained(t *testing.T) {
	for spec, want := range mistakes {
		if _, err := cron.Parse(spec, time.UTC); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", spec, err, want)
		}
	}
	for _, name := range []string{"", "local", "Mars/Olympus", "+02:00"} {
		if _, err := cron.Zone(name); err == nil {
			t.Errorf("the zone %q was accepted", name)
		}
	}
}

func FuzzParse(f *testing.F) {
	for spec := range mistakes {
		f.Add(spec, uint32(0))
	}
	for _, spec := range []string{"30 2 * * *", "*/7 1-9/2 ? L,3 jan-dec 5-7", "0 0 29 2 */7", "@weekly", "@every 1h30m"} {
		f.Add(spec, uint32(1_806_765_000))
	}
	zone, err := cron.Zone("Australia/Lord_Howe")
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, spec string, seconds uint32) {
		schedule, err := cron.Parse(spec, zone)
		if err != nil {
			// The message is stored as Postgres text.
			if message := err.Error(); strings.ContainsRune(message, 0) || strings.ToValidUTF8(message, "") != message {
				t.Fatalf("the message %q is not plain text", message)
			}
			return
		}
		from := time.Unix(int64(seconds), 0)
		first := schedule.Next(from)
		second := schedule.Next(first)
		if !first.After(from) || !second.After(first) || !schedule.Last(first, second.Add(1)).Equal(second) {
			t.Fatalf("from %s come %s and %s", from, first, second)
		}
		respelled, err := cron.Parse(strings.ToUpper(strings.ReplaceAll(spec, " ", "\t")), zone)
		if err != nil || !respelled.Next(from).Equal(first) {
			t.Fatalf("tabs or capitals change the meaning (%v)", err)
		}
	})
}
