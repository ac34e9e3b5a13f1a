package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A comparison is a row with its samples.
type comparison struct {
	row
	ours   entry
	others []entry
	// scale is not 1 if some of the samples are not from a full-size run.
	scale float64
}

type entry struct {
	name string
	samples
}

func (r results) compare(s scenario, w row) comparison {
	c := comparison{row: w, scale: 1}
	find := func(series string, m metric) samples {
		res := r[s.name][series]
		if res == nil {
			return nil
		}
		if res.Scale != 1 {
			c.scale = res.Scale
		}
		return res.Samples[m.name]
	}
	of := cmp.Or(w.of, pgdue.name)
	c.ours = entry{of, find(of, w.metric)}
	for _, name := range w.against {
		c.others = append(c.others, entry{name, find(name, w.metric)})
	}
	if w.before != (metric{}) {
		c.others = append(c.others, entry{w.before.name, find(of, w.before)})
	}
	return c
}

// complete says whether every series was measured. A verdict needs them all.
func (c comparison) complete() bool {
	return c.ours.samples != nil && !slices.ContainsFunc(c.others, func(e entry) bool { return e.samples == nil })
}

// best returns the best median of the others.
func (c comparison) best() float64 {
	var medians []float64
	for _, e := range c.others {
		medians = append(medians, e.median())
	}
	if c.metric.moreIsBetter() {
		return slices.Max(medians)
	}
	return slices.Min(medians)
}

// ratio is above 1 where ours is better than all the others.
func (c comparison) ratio() float64 {
	if c.metric.moreIsBetter() {
		return c.ours.median() / c.best()
	}
	return c.best() / c.ours.median()
}

const tableHead = "| Work | pgdue | Compared with | Ratio | Target | Met |\n|---|--:|--:|--:|--:|---|\n"

func (c comparison) markdown() string {
	title, ratio, met := c.title, "", ""
	if c.scale != 1 {
		title += fmt.Sprintf(" (at scale %g)", c.scale)
	}
	var others []string
	for _, e := range c.others {
		others = append(others, e.name+" "+c.cell(e.samples))
	}
	if c.complete() && len(others) > 0 {
		ratio = fmt.Sprintf("%.2f×", c.ratio())
	}
	if c.complete() && c.goal.met != nil {
		met = map[bool]string{true: "yes", false: "**no**"}[c.goal.met(c)]
	}
	return fmt.Sprintf("| %s | %s | %s | %s | %s | %s |\n",
		title, c.cell(c.ours.samples), strings.Join(others, "<br>"), ratio, c.goal.text, met)
}

// cell shows a median, and the range of the samples.
func (c comparison) cell(s samples) string {
	if s == nil {
		return "not measured"
	}
	text := figure(s.median()) + c.metric.unit
	if len(s) > 1 {
		text += fmt.Sprintf(" (%s–%s)", figure(slices.Min(s)), figure(slices.Max(s)))
	}
	return text
}
