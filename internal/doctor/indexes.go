package doctor

import (
	"io/fs"
	"regexp"
	"strings"

	schema "github.com/pgdue/pgdue/sql"
)

var createIndex = regexp.MustCompile(`(?m)^CREATE (UNIQUE )?INDEX \w+\s+ON due\.[^;]+;`)

// indexStatements returns the migrations' CREATE INDEX statements, each on one line.
func indexStatements() (statements []string) {
	files, _ := fs.Glob(schema.Migrations(), "*.sql") // embedded files can always be listed and read
	for _, file := range files {
		text, _ := fs.ReadFile(schema.Migrations(), file)
		for _, statement := range createIndex.FindAllString(string(text), -1) {
			statements = append(statements, strings.Join(strings.Fields(statement), " "))
		}
	}
	return statements
}
