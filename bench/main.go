// Command bench measures pgdue beside River, Graphile Worker and pg-boss on one PostgreSQL server.
// Run it from its own folder. docs/performance.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

type options struct {
	only, systems []string
	runs          int
	scale         float64
	soak, timeout time.Duration
	server        string
	prepare       bool
	results       string
}

func main() {
	log.SetFlags(log.Ltime)
	var o options
	flag.Func("only", "run these scenarios or sections, comma-separated (default all)", commaList(&o.only))
	flag.Func("systems", "run these of pgdue, river, graphile, pgboss, bare (default all)", commaList(&o.systems))
	flag.IntVar(&o.runs, "runs", 3, "runs of each system, interleaved")
	flag.Float64Var(&o.scale, "scale", 1, "multiply every size and length by this")
	flag.DurationVar(&o.soak, "soak", 10*time.Minute, "length of the soak; 0 leaves it out")
	flag.DurationVar(&o.timeout, "timeout", 2*time.Minute, "fail a run whose workers need longer than this")
	flag.StringVar(&o.server, "server", "", "postgres:// URL of a superuser on a spare local server, which keeps the fixtures\nfor next time (default: start a throwaway one)")
	flag.BoolVar(&o.prepare, "prepare", false, "build the fixtures and measure nothing; without -server, keep the throwaway\nserver running and print its URL")
	flag.StringVar(&o.results, "results", "results.json", "file to merge the samples into")
	list := flag.Bool("list", false, "list the scenarios")
	report := flag.Bool("report", false, "write the tables and the chart from -results into -docs, and measure nothing")
	docs := flag.String("docs", "../docs", "folder of performance.md")
	flag.Parse()

	chosen, err := choose(o)
	switch {
	case err != nil:
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q: name scenarios with -only", flag.Arg(0))
	case *list:
		for _, s := range chosen {
			fmt.Printf("%-20s %s\n", s.name, s.rows[0].title)
		}
	case *report:
		err = writeReport(o.results, *docs)
	default:
		err = run(o, chosen)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func commaList(into *[]string) func(string) error {
	return func(value string) error {
		*into = append(*into, strings.Fields(strings.ReplaceAll(strings.ToLower(value), ",", " "))...)
		return nil
	}
}

// run measures the scenarios, saving after each. One that fails does not stop the rest.
func run(o options, chosen []scenario) error {
	if o.runs < 1 || o.scale <= 0 {
		return fmt.Errorf("-runs is %d and -scale is %g: both must be above zero", o.runs, o.scale)
	}
	saved, err := loadResults(o.results)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	l := &lab{options: o}
	defer l.close()
	if err := l.open(ctx, chosen); err != nil {
		return err
	}

	err = l.buildFixtures(ctx, chosen)
	if o.prepare {
		if err == nil && o.server == "" {
			log.Printf("the fixtures last until this process is stopped; measure with -server '%s'", l.server)
			<-ctx.Done()
		}
		return err
	}

	failures := []error{err}
	for _, s := range chosen {
		began := time.Now()
		measured, err := l.measure(ctx, s)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		failures = append(failures, err)
		log.Printf("%s took %s", s.name, time.Since(began).Round(time.Second))
		saved.merge(s, measured)
		if err := saved.save(o.results); err != nil {
			return err
		}
		for _, r := range s.rows {
			fmt.Print(strings.ReplaceAll(saved.compare(s, r).markdown(), "<br>", ", "))
		}
	}
	return errors.Join(failures...)
}
