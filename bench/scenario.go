package main

import (
	"fmt"
	"slices"
	"strings"
)

// sections holds every scenario, in the order of the report. Each comes from one scenario_*.go.
var sections = []section{backlogs, inputs, latencies, growth, application, resources, features, actions, functions, operating, scaling}

// A section is one table of the report.
type section struct {
	name, title string
	scenarios   []scenario
}

// A scenario is some measurements taken in turn, and the rows that compare them.
type scenario struct {
	name   string
	series []series
	rows   []row
	// soak marks the scenario that runs once, for as long as -soak says.
	soak bool
}

// A series is one thing to measure in each run. Its name is how the report shows it.
type series struct {
	name    string
	system  *system
	measure func(*trial)
}

// A row sets one metric of a series beside the best of some others.
type row struct {
	title  string
	metric metric
	// of names the series; the default is pgdue.
	of      string
	against []string
	// before is a second metric of the same series to compare with, in place of other series.
	before metric
	goal   goal
	chart  bool
}

// A metric is a figure that a trial records.
type metric struct {
	name, unit string
}

func (m metric) moreIsBetter() bool { return m.unit == "/s" }

var (
	rate   = metric{"rate", "/s"}
	memory = metric{"peak memory", " MB"}
	p50    = metric{"p50", " ms"}
	p99    = metric{"p99", " ms"}
)

// A goal is a row's target. The zero goal is none.
type goal struct {
	text string
	met  func(comparison) bool
}

func times(ratio float64) goal {
	return goal{fmt.Sprintf("%g×", ratio), func(c comparison) bool { return c.ratio() >= ratio }}
}

func atMost(limit float64) goal {
	return goal{"at most " + figure(limit), func(c comparison) bool { return c.ours.median() <= limit }}
}

func atLeast(limit float64) goal {
	return goal{"at least " + figure(limit), func(c comparison) bool { return c.ours.median() >= limit }}
}

func within(margin float64) goal {
	return goal{"within " + figure(margin), func(c comparison) bool { return c.ours.median() <= c.best()+margin }}
}

// choose returns the scenarios that the options ask for, with only the series that they ask for.
func choose(o options) ([]scenario, error) {
	var chosen []scenario
	var names, systemIDs []string
	wanted := func(list []string, name string) bool { return len(list) == 0 || slices.Contains(list, name) }
	for _, sec := range sections {
		names = append(names, sec.name)
		for _, s := range sec.scenarios {
			names = append(names, s.name)
			s.series = slices.DeleteFunc(slices.Clone(s.series), func(e series) bool {
				systemIDs = append(systemIDs, e.system.id)
				return !wanted(o.systems, e.system.id)
			})
			if (wanted(o.only, sec.name) || wanted(o.only, s.name)) && len(s.series) > 0 && (!s.soak || o.soak > 0) {
				chosen = append(chosen, s)
			}
		}
	}
	if err := allKnown("-only", o.only, names); err != nil {
		return nil, err
	}
	return chosen, allKnown("-systems", o.systems, systemIDs)
}

func allKnown(flag string, given, known []string) error {
	for _, name := range given {
		if !slices.Contains(known, name) {
			slices.Sort(known)
			return fmt.Errorf("%s: unknown name %q; choose from %s", flag, name, strings.Join(slices.Compact(known), ", "))
		}
	}
	return nil
}
