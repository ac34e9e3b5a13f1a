package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestHelpNamesEveryDocumentedVariable(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(filepath.Join(checkout, "docs", "configuration.md"))
	must(t, err)
	table := regexp.MustCompile(`(?s)## Variables.*?\n## `).Find(manual)
	variables := regexp.MustCompile(`PGDUE_\w+`).FindAllString(string(table), -1)
	if len(variables) == 0 {
		t.Fatal("the manual has no table of variables")
	}
	help := pgtest.Start(t, nil, "--help")
	help.WantExit(0)
	wantText(t, help.Stdout(), variables...)
}
