// Command pgdue runs delayed business work from Postgres.
package main

import (
	"os"
	_ "time/tzdata" // schedules name zones, and a container may have no zone files

	"github.com/pgdue/pgdue/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Environ()))
}
