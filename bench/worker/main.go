// Command worker runs River, or pgdue embedded with a no-op function, for the benchmark.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/pgdue/pgdue/bench/job"
)

func main() {
	engines := map[string]func(context.Context, job.Job) error{"river": runRiver, "pgdue": runPgdue}
	if len(os.Args) != 2 || engines[os.Args[1]] == nil {
		log.Fatal("usage: worker river|pgdue")
	}
	var j job.Job
	if err := json.Unmarshal([]byte(os.Getenv(job.Variable)), &j); err != nil {
		log.Fatalf("%s: %v", job.Variable, err)
	}
	if err := engines[os.Args[1]](context.Background(), j); err != nil {
		log.Fatal(err)
	}
}
