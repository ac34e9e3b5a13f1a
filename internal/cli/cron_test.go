package cli_test

import (
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestCronPrintsTicksWithoutADatabase(t *testing.T) {
	t.Parallel()
	p := pgtest.Start(t, nil, "cron", "30 2 * * *", "--timezone", "america/new_york", "--from", "2027-03-13 00:00:00z", "--count", "3")
	p.WantExit(0)
	if want := "2027-03-13T02:30:00-05:00\n2027-03-14T03:00:00-04:00\n2027-03-15T02:30:00-04:00\n"; p.Stdout() != want {
		t.Errorf("got:\n%swant:\n%s", p.Stdout(), want)
	}
}

func TestCronExplainsMistakes(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"can never fire":          {"cron", "0 0 30 2 *"},
		`timezone "Mars/Olympus"`: {"cron", "@daily", "--timezone", "Mars/Olympus"},
		`--from is "2027-03-13"`:  {"cron", "@daily", "--from", "2027-03-13"},
		"--count is 0":            {"cron", "@daily", "--count", "0"},
		"<spec>":                  {"cron"},
	} {
		p := pgtest.Start(t, nil, args...)
		p.WantExit(2)
		wantText(t, p.Log(), want)
	}
}
