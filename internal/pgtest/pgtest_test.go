package pgtest_test

import (
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestEachTestHasItsOwnDatabase(t *testing.T) {
	t.Parallel()
	one, other := pgtest.New(t), pgtest.New(t)
	one.Exec(`CREATE TABLE orders (id int, note text); INSERT INTO orders VALUES (1, 'gift'), (2, NULL)`)

	one.Want("1|gift|t\n2||f", `SELECT *, id = $1 FROM orders ORDER BY id`, 1)
	other.Refuses("does not exist", `TABLE orders`)
	other.Want(pgtest.Zone, `SHOW timezone`)
}

func TestRoleAndTransaction(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	db.Exec(`CREATE TABLE orders (id int)`)
	app := db.Role()
	app.Refuses("permission denied", `TABLE orders`)
	db.Exec(`GRANT INSERT ON orders TO ` + app.Name)

	tx := app.Begin()
	tx.Exec(`INSERT INTO orders VALUES ($1)`, 7)
	db.Want("", `TABLE orders`)
	tx.Commit()
	db.Want("7", `TABLE orders`)
}

func TestOwnServerKeepsCommitsThroughACrash(t *testing.T) {
	t.Parallel()
	db, server := pgtest.OwnServer(t, map[string]string{"cluster_name": "it's mine"})
	db.Exec(`CREATE TABLE orders AS SELECT 7`)

	if err := server.Crash(t.Context()); err != nil {
		t.Fatal(err)
	}
	if db.Try(`SELECT`) == nil {
		t.Fatal("the crashed server answered")
	}
	if err := server.Resume(t.Context()); err != nil {
		t.Fatal(err)
	}
	db.Want("7|it's mine", `SELECT *, current_setting('cluster_name') FROM orders`)
}
