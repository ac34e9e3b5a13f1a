package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// open gives the trial a fresh database: the system's schema, after script.
func (t *trial) open(script string) {
	name := fmt.Sprintf("bench_run_%d", time.Now().UnixNano())
	t.create(name, t.fixture(script))
	t.connect(name)
	// A new copy is in no buffer, as a working database would be.
	t.exec(`SELECT pg_prewarm(oid) FROM pg_class
		WHERE relkind IN ('r', 'i') AND oid >= 16384 AND (SELECT pg_database_size(current_database()) < 1e9)`)
}

// openInPlace connects to the fixture itself, for one too large to copy that a trial leaves fit
// for the next.
func (t *trial) openInPlace(script string) { t.connect(t.fixture(script)) }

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
	digest := sha256.Sum256([]byte(t.lab.schemas[t.system.id] + script))
	name := fmt.Sprintf("bench_%s_%x", t.system.id, digest[:6])
	var exists bool
	t.check(t.lab.admin.QueryRow(t.ctx, `SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)`, name).Scan(&exists))
	if exists {
		return name
	}

	// It gets its name only when whole.
	draft, began := fmt.Sprintf("bench_draft_%d", time.Now().UnixNano()), time.Now()
	if script == "" {
		t.create(draft, "template0")
		t.migrate(draft)
		script = `CREATE EXTENSION pg_prewarm`
	} else {
		t.create(draft, t.template(""))
	}
	t.connect(draft)
	t.exec(`SET LOCAL work_mem = '256MB';` + script)
	t.exec(`VACUUM (FREEZE, ANALYZE)`)
	t.db.Close()
	_, err := t.lab.admin.Exec(t.ctx, `ALTER DATABASE `+draft+` RENAME TO `+name)
	t.check(err)
	if took := time.Since(began); took > 2*time.Second {
		log.Printf("built %s in %s", name, took.Round(time.Second))
	}
	return name
}

// create copies a database, until the trial ends. Copying files is quicker than logging them,
// and its checkpoint gives every run the same start.
func (t *trial) create(name, template string) {
	_, err := t.lab.admin.Exec(t.ctx, `CREATE DATABASE `+name+` TEMPLATE `+template+` STRATEGY file_copy`)
	t.check(err)
	t.later(func() {
		if _, err := t.lab.admin.Exec(context.WithoutCancel(t.ctx), `DROP DATABASE IF EXISTS `+name+` WITH (FORCE)`); err != nil {
			log.Printf("could not drop %s: %v", name, err)
		}
	})
}
