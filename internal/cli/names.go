package cli

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
)

// findHandler returns the name of the handler that was typed, in any letter case if only one fits.
// Its error gives the nearest name.
func findHandler(ctx context.Context, tx pgx.Tx, typed string) (name string, err error) {
	err = tx.QueryRow(ctx, `
		SELECT (due._handler(coalesce(CASE WHEN count(*) = 1 THEN min(name) END, $1))).name
		FROM due.handlers WHERE lower(name) = lower($1 COLLATE "C")`, strings.TrimSpace(typed)).Scan(&name)
	return name, err
}
