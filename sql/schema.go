// Package schema holds the SQL that creates the schema due.
//
// Tables are written by hand in migrations/. Functions, views and triggers are written in
// functions/, and `go generate` gathers them into one migration.
package schema

import (
	"embed"
	"io/fs"
)

//go:generate go run ./internal/generate

//go:embed migrations/*.sql
var files embed.FS

// Migrations returns the goose migrations, at the root of the file system.
func Migrations() fs.FS {
	migrations, _ := fs.Sub(files, "migrations") // fails only for a malformed name
	return migrations
}
