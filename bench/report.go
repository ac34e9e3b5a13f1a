package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const beginMarker, endMarker = "<!-- begin results -->\n", "<!-- end results -->\n"

// writeReport replaces the marked part of performance.md, and performance.svg beside it.
func writeReport(resultsPath, docs string) error {
	all, err := loadResults(resultsPath)
	if err != nil {
		return err
	}
	if len(all) == 0 {
		return fmt.Errorf("%s has no results: run the benchmark first", resultsPath)
	}
	path := filepath.Join(docs, "performance.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return fmt.Errorf("%s needs the lines %q and %q", path, beginMarker, endMarker)
	}

	var tables strings.Builder
	var charted []comparison
	for _, sec := range sections {
		fmt.Fprintf(&tables, "\n### %s\n\n%s", sec.title, tableHead)
		for _, s := range sec.scenarios {
			for _, r := range s.rows {
				c := all.compare(s, r)
				tables.WriteString(c.markdown())
				if r.chart && c.complete() {
					charted = append(charted, c)
				}
			}
		}
	}
	if err := writeFile(filepath.Join(docs, "performance.svg"), chart(charted)); err != nil {
		return err
	}
	const image = "\n![pgdue beside its peers](performance.svg)\n"
	return writeFile(path, before+beginMarker+image+tables.String()+"\n### Machine and versions\n\n"+all.settings()+"\n"+endMarker+after)
}

// settings lists every machine, date and version that some result came from.
func (r results) settings() string {
	seen := map[string][]string{}
	for _, scenario := range r {
		for _, res := range scenario {
			facts := map[string]string{"Date": res.Date, "Machine": res.Machine, "PostgreSQL settings": res.Server}
			maps.Copy(facts, res.Versions)
			for name, value := range facts {
				seen[name] = append(seen[name], value)
			}
		}
	}
	var table strings.Builder
	for _, name := range slices.Sorted(maps.Keys(seen)) {
		slices.Sort(seen[name])
		fmt.Fprintf(&table, "| %s | %s |\n", name, strings.Join(slices.Compact(seen[name]), "; "))
	}
	return "| | |\n|---|---|\n" + table.String()
}
