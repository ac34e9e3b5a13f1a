package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var (
	sqlBlock = regexp.MustCompile("(?s)```sql\n(.*?)```")
	// A statement, a remark on its last line, and the rows that the lines below it show.
	statement = regexp.MustCompile(`(?s)(.*?;)[^\n]*\n((?:-- [^\n]*\n)*)`)
)

// TestREADME types the README's SQL at a real daemon, and waits for each result that it shows.
func TestREADME(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	if err != nil {
		t.Fatal(err)
	}
	db := pgtest.Empty(t)
	daemon := db.Daemon()
	daemon.WaitForLog("ready")

	results := 0
	for _, block := range sqlBlock.FindAllStringSubmatch(string(readme), -1) {
		if !strings.Contains(block[1], "\n-- ") {
			// One transaction, so that a slow machine cannot miss a deadline between two statements.
			db.Exec(block[1])
			continue
		}
		for _, typed := range statement.FindAllStringSubmatch(block[1], -1) {
			if shown := strings.TrimSpace(strings.ReplaceAll(typed[2], "-- ", "")); shown == "" {
				db.Exec(typed[1])
			} else {
				db.WaitFor(shown, typed[1])
				results++
			}
		}
	}
	if results < 3 {
		t.Errorf("found only %d results in the README", results)
	}

	daemon.Signal(os.Interrupt)
	daemon.WantExit(0)
}
