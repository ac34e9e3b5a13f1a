package cli

import (
	"slices"
	"strings"

	"github.com/rivo/uniseg"
)

// table lines rows up in columns. A heading that starts with > aligns its column to the right.
func table(headings []string, rows [][]string) string {
	rows = slices.Insert(rows, 0, slices.Clone(headings))
	widths := make([]int, len(headings))
	for i, heading := range headings {
		rows[0][i] = strings.TrimPrefix(heading, ">")
		for _, row := range rows {
			row[i] = printable(row[i])
			widths[i] = max(widths[i], uniseg.StringWidth(row[i]))
		}
	}
	var text strings.Builder
	for _, row := range rows {
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell))
			if row[i] = cell + padding; strings.HasPrefix(headings[i], ">") {
				row[i] = padding + cell
			}
		}
		text.WriteString(strings.TrimRight(strings.Join(row, "  "), " ") + "\n")
	}
	return text.String()
}
