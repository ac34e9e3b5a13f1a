package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

const (
	panelWidth, panelHeight = 440, 150
	labelWidth, barWidth    = 120, 220
)

// chart draws a panel of bars for each comparison, two panels to a line. Each has its own scale
// from zero, and a thin line over each bar spans its samples.
func chart(comparisons []comparison) string {
	var svg strings.Builder
	width, height := 2*panelWidth+20, (len(comparisons)+1)/2*panelHeight+20
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" role="img" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">
<title>pgdue beside its peers</title>
<rect width="100%%" height="100%%" rx="8" fill="#fff"/>
`, width, height)
	for i, c := range comparisons {
		hint := "less is better"
		if c.metric.moreIsBetter() {
			hint = "tasks a second; more is better"
		}
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">
<text y="14" font-weight="600">%s</text><text y="31" font-size="11" fill="#59636e">%s</text>
`, 20+i%2*panelWidth, 16+i/2*panelHeight, html.EscapeString(strings.ReplaceAll(c.title, "`", "")), hint)
		drawBars(&svg, c)
		svg.WriteString("</g>\n")
	}
	return svg.String() + "</svg>\n"
}

func drawBars(svg *strings.Builder, c comparison) {
	entries := append([]entry{c.ours}, c.others...)
	var longest float64
	for _, e := range entries {
		longest = max(longest, slices.Max(e.samples))
	}
	x := func(value float64) float64 { return labelWidth + max(1, value/longest*barWidth) }
	for i, e := range entries {
		y, colour := 42+i*23, "#b6bec8"
		if i == 0 {
			colour = "#2f81f7"
		}
		low, high := x(slices.Min(e.samples)), x(slices.Max(e.samples))
		fmt.Fprintf(svg, `<text y="%d">%s</text>`, y+13, html.EscapeString(e.name))
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%.1f" height="17" fill="%s"/>`, labelWidth, y, x(e.median())-labelWidth, colour)
		fmt.Fprintf(svg, `<path d="M%.1f %d.5H%.1f" stroke="#1f2328"/>`, low, y+8, high)
		fmt.Fprintf(svg, "<text x=\"%.1f\" y=\"%d\">%s%s</text>\n", high+6, y+13, figure(e.median()), c.metric.unit)
	}
}
