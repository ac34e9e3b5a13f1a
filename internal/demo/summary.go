package demo

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/jackc/pgx/v5"
)

// Each query of the summary gives a table, with a column name for each heading.
var summary = []string{
	`SELECT status AS orders, count(*) FROM orders GROUP BY status ORDER BY status`,

	`SELECT handler, outcome, count(*),
	        round(1000 * extract(epoch FROM percentile_disc(0.5) WITHIN GROUP (ORDER BY finished_at - run_at)
	                                        FILTER (WHERE outcome <> 'withdrawn'))) AS "median ms from due to finished"
	 FROM due.history GROUP BY handler, outcome ORDER BY handler, outcome`,

	`SELECT name AS product, delivered, stock AS "in stock", sold, reserved,
	        delivered - stock - sold - reserved AS "unaccounted for"
	 FROM products, LATERAL (
	     SELECT coalesce(sum(quantity) FILTER (WHERE status = 'paid'), 0) AS sold,
	            coalesce(sum(quantity) FILTER (WHERE status = 'unpaid'), 0) AS reserved
	     FROM orders WHERE product = name) AS ordered
	 ORDER BY name`,
}

func summarize(ctx context.Context, conn *pgx.Conn, out io.Writer) error {
	fmt.Fprintln(out, "\nSummary, read from the database:")
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, query := range summary {
		rows, _ := conn.Query(ctx, query, pgx.QueryResultFormats{pgx.TextFormatCode})
		var cells []string
		for _, column := range rows.FieldDescriptions() {
			cells = append(cells, column.Name)
		}
		fmt.Fprintf(table, "\n    %s\n", strings.Join(cells, "\t"))
		for rows.Next() {
			for i, value := range rows.RawValues() {
				cells[i] = string(value)
			}
			fmt.Fprintf(table, "    %s\n", strings.Join(cells, "\t"))
		}
		if err := rows.Err(); err != nil {
			return err
		}
	}
	return table.Flush()
}
