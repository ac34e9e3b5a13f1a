package admin

import (
	"fmt"
	"math"
	"slices"
)

// point is one step along a chart, with a value for each series, or none.
type point struct {
	label           string
	values          []float64
	sampled, capped bool
}

// chart is what templates/chart.html draws. It is laid out in percent, so that it fills any width
// without stretching its text.
type chart struct {
	Legend                 []legendEntry
	Columns                []column
	Grid                   []gridLine
	Empty, Sampled, Capped bool
}

type legendEntry struct{ Series, Total string }

type gridLine struct {
	Y     percent
	Label string
}

type column struct {
	X, Middle, Width percent
	// Label is set on the few columns that the axis names.
	Label  string
	Tip    string
	Capped bool
	Bars   []mark
	Lines  []mark
}

// mark is a bar from Y down by Height, or a line from (FromX, FromY) to the column's middle at Y.
type mark struct {
	Series                  string
	Y, Height, FromX, FromY percent
}

type percent float64

func (p percent) String() string { return fmt.Sprintf("%.2f%%", float64(p)) }

// barChart stacks counts.
func barChart(points []point, series ...string) chart {
	var highest float64
	sums := make([]float64, len(series))
	for _, p := range points {
		var height float64
		for i, value := range p.values {
			height += value
			sums[i] += value
		}
		highest = max(highest, height)
	}
	top := 2 * roundUp(max(highest/2, 1))
	c := newChart(points, series, top, shortNumber, func(n float64) string { return number(int64(math.Round(n))) })
	c.Empty = highest == 0
	for i, p := range points {
		y := percent(100)
		for s, value := range p.values {
			if value > 0 {
				// One dead task among thousands must still show.
				height := max(percent(100*value/top), 1)
				y -= height
				c.Columns[i].Bars = append(c.Columns[i].Bars, mark{Series: c.Legend[s].Series, Y: y, Height: height})
			}
		}
	}
	for s, sum := range sums {
		c.Legend[s].Total = count{N: int64(math.Round(sum)), Capped: c.Capped && sum > 0}.String()
		if c.Sampled && c.Legend[s].Series != "dead" {
			c.Legend[s].Total = "≈" + c.Legend[s].Total
		}
	}
	return c
}

// lineChart joins times, given in seconds.
func lineChart(points []point, series ...string) chart {
	var all []float64
	for _, p := range points {
		all = append(all, p.values...)
	}
	top := 2 * roundTimeUp(slices.Max(append(all, 0.002))/2)
	c := newChart(points, series, top, span, span)
	c.Empty = len(all) == 0
	for i, p := range points {
		for s, value := range p.values {
			line := mark{Series: series[s], Y: percent(100 - 100*max(value, 0)/top)}
			line.FromX, line.FromY = c.Columns[i].Middle, line.Y
			if i > 0 && len(points[i-1].values) > 0 {
				line.FromX, line.FromY = c.Columns[i-1].Middle, c.Columns[i-1].Lines[s].Y
			}
			c.Columns[i].Lines = append(c.Columns[i].Lines, line)
		}
	}
	return c
}

func newChart(points []point, series []string, top float64, axisFormat, tipFormat func(float64) string) chart {
	c := chart{Grid: []gridLine{{0, axisFormat(top)}, {50, axisFormat(top / 2)}, {100, "0"}}}
	for _, name := range series {
		c.Legend = append(c.Legend, legendEntry{Series: name})
	}
	step, every := percent(100)/percent(len(points)), len(points)/4
	for i, p := range points {
		col := column{X: step * (percent(i) + 0.12), Middle: step * (percent(i) + 0.5), Width: step * 0.76, Tip: p.label + " UTC", Capped: p.capped}
		if i%every == every/2 {
			col.Label = p.label
		}
		for s, value := range p.values {
			if value > 0 {
				col.Tip += "\n" + series[s] + ": " + tipFormat(value)
			}
		}
		if p.capped {
			col.Tip += "\nor more"
		}
		c.Columns = append(c.Columns, col)
		c.Sampled, c.Capped = c.Sampled || p.sampled, c.Capped || p.capped
	}
	return c
}

// roundUp returns the next number that reads well on an axis.
func roundUp(n float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(n)))
	return unit * math.Ceil(n/unit)
}

func roundTimeUp(seconds float64) float64 {
	for _, unit := range []float64{day, hour, minute} {
		if seconds > unit/2 {
			return unit * roundUp(max(seconds/unit, 1))
		}
	}
	return roundUp(seconds)
}
