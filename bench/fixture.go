package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// A schema is two texts, each of which changes whenever that part of a system may have.
type schema struct{ tables, functions string }

// open gives the trial a fresh database: the system's schema, after script.
func (t *trial) open(script string) {
	t.connect(t.create("bench_run_", t.fixture(script)))
	t.updateFunctions()
	// A new copy is in no buffer, as a working database would be.
	t.exec(`SELECT pg_prewarm(oid) FROM pg_class
		WHERE relkind IN ('r', 'i') AND oid >= 16384 AND (SELECT pg_database_size(current_database()) < 1e9)`)
}

// openInPlace connects to the fixture itself, for one too large to copy that a trial leaves fit
// for the next.
func (t *trial) openInPlace(script string) {
	t.connect(t.fixture(script))
	t.updateFunctions()
}

func (t *trial) connect(database string) {
	config, err := pgxpool.ParseConfig(t.lab.url(database, ""))
	t.check(err)
	config.MaxConns = 8
	t.database = database
	t.db, err = pgxpool.NewWithConfig(t.ctx, config)
	t.check(err)
	t.later(t.db.Close)
}

func (t *trial) fixture(script string) string {
	name := t.template(script)
	if t.lab.prepare {
		t.check(errPrepared)
	}
	return name
}

// template returns the database that script makes, and builds it if the server lacks it.
// The empty script is the migrated system, which all the others start from.
func (t *trial) template(script string) string {
	s := t.lab.schemas[t.system.id]
	source := s.tables + script
	// Replacing the functions would drop the triggers of timers.
	if script == "" || strings.Contains(script, "due.timers") {
		source += s.functions
	}
	name := fmt.Sprintf("bench_%s_%s", t.system.id, digest(source))

	lock, _ := t.lab.building.LoadOrStore(name, new(sync.Mutex))
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	var exists bool
	t.check(t.lab.admin.QueryRow(t.ctx, `SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)`, name).Scan(&exists))
	if !exists {
		if took := timed(func() { t.buildTemplate(name, script) }); took > 2*time.Second {
			log.Printf("built %s in %s", name, took.Round(time.Second))
		}
	}
	return name
}

// buildTemplate gives the database its name only when it is whole.
func (t *trial) buildTemplate(name, script string) {
	if script == "" {
		t.connect(t.create("bench_draft_", "template0"))
		t.migrate()
		t.markFunctions()
		script = `CREATE EXTENSION pg_prewarm`
	} else {
		t.connect(t.create("bench_draft_", t.template("")))
	}
	t.exec(`SET LOCAL work_mem = '256MB';` + script)
	t.exec(`VACUUM (FREEZE, ANALYZE)`)
	t.db.Close()
	_, err := t.lab.admin.Exec(t.ctx, `ALTER DATABASE `+t.database+` RENAME TO `+name)
	t.check(err)
}

// updateFunctions replaces pgdue's functions, which are its last migration, if the fixture was
// built with others.
func (t *trial) updateFunctions() {
	if t.count(`SELECT count(*) WHERE obj_description('public'::regnamespace, 'pg_namespace') = $1`, t.functionsMark()) == 0 {
		t.runToEnd("pgdue", "migrate", "down")
		t.migrate()
		t.markFunctions()
	}
}

func (t *trial) markFunctions() { t.exec(`COMMENT ON SCHEMA public IS '` + t.functionsMark() + `'`) }

func (t *trial) functionsMark() string { return digest(t.lab.schemas[t.system.id].functions) }

func digest(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

// create copies a database, until the trial ends. Copying files is quicker than logging them,
// and its checkpoint gives every run the same start.
func (t *trial) create(prefix, template string) string {
	name := prefix + strings.ToLower(rand.Text())
	_, err := t.lab.admin.Exec(t.ctx, `CREATE DATABASE `+name+` TEMPLATE `+template+` STRATEGY file_copy`)
	t.check(err)
	t.later(func() {
		if _, err := t.lab.admin.Exec(context.WithoutCancel(t.ctx), `DROP DATABASE IF EXISTS `+name+` WITH (FORCE)`); err != nil {
			log.Printf("could not drop %s: %v", name, err)
		}
	})
	return name
}
