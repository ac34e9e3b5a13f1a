package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func measured(m metric, values ...float64) *result {
	return &result{setting: setting{Scale: 1}, Samples: map[string]samples{m.name: values}}
}

func TestARowIsJudgedAgainstTheBestPeer(t *testing.T) {
	for _, c := range []struct {
		name   string
		metric metric
		theirs *result
		want   string
	}{
		{"a rate", rate, measured(rate, 1000), "| 2,000/s (1,500–9,000) | a 500/s<br>b 1,000/s | 2.00× | 2× | yes |"},
		{"a rate just short", rate, measured(rate, 1100), "| 1.82× | 2× | **no** |"},
		{"a time", p99, measured(p99, 8000), "| 0.25× | 2× | **no** |"},
		{"a peer missing", rate, nil, "b not measured |  | 2× |  |"},
	} {
		all := results{"s": {"pgdue": measured(c.metric, 9000, 1500, 2000), "a": measured(c.metric, 500), "b": c.theirs}}
		got := all.compare(scenario{name: "s"}, row{metric: c.metric, against: []string{"a", "b"}, goal: times(2)}).markdown()
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want it to contain %q", c.name, got, c.want)
		}
	}
}

func TestMergeKeepsOtherSeriesAndForgetsAFailedOne(t *testing.T) {
	all := results{"s": {"kept": measured(rate, 1), "rerun": measured(rate, 1), "failed": measured(rate, 1)}}
	all.merge(scenario{name: "s"}, map[string]*result{"rerun": measured(rate, 2), "failed": nil})
	if s := all["s"]; len(s) != 2 || s["kept"] == nil || s["rerun"].Samples[rate.name][0] != 2 {
		t.Errorf("got %+v", s)
	}
}

func TestEveryRowNamesSeriesOfItsScenario(t *testing.T) {
	names := map[string]bool{}
	for _, sec := range sections {
		for _, s := range sec.scenarios {
			if names[s.name] {
				t.Errorf("two scenarios are named %s", s.name)
			}
			names[s.name] = true
			for _, r := range s.rows {
				for _, name := range append([]string{r.of}, r.against...) {
					if name != "" && !slices.ContainsFunc(s.series, func(e series) bool { return e.name == name }) {
						t.Errorf("%s has no series %q", s.name, name)
					}
				}
			}
		}
	}
}

func TestReportReplacesOnlyTheMarkedPart(t *testing.T) {
	dir := t.TempDir()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(dir, name))
		must(err)
		return string(text)
	}
	all := results{"cancel": {pgdue.name: measured(rate, 123456)}}
	for _, peer := range peerNames {
		all["cancel"][peer] = measured(rate, 1000)
	}
	must(all.save(filepath.Join(dir, "results.json")))
	must(writeFile(filepath.Join(dir, "performance.md"), "above\n"+beginMarker+"stale\n"+endMarker+"below\n"))
	must(writeReport(filepath.Join(dir, "results.json"), dir))

	page, picture := read("performance.md"), read("performance.svg")
	if !strings.HasPrefix(page, "above\n") || !strings.HasSuffix(page, "below\n") || strings.Contains(page, "stale") {
		t.Errorf("the page is:\n%s", page)
	}
	if !strings.Contains(page, "123,000/s") || !strings.Contains(picture, "123,000/s") {
		t.Errorf("the rate is missing from:\n%s\n%s", page, picture)
	}
	must(xml.Unmarshal([]byte(picture), new(struct{})))
}
