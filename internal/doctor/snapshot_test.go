package doctor_test

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgdue/pgdue/internal/doctor"
	"github.com/pgdue/pgdue/internal/pgtest"
)

// The server is its own, since a transaction in any database holds vacuum back.
func TestOldestSnapshotIsNamed(t *testing.T) {
	t.Parallel()
	db, _ := pgtest.OwnServer(t, nil)
	p := newPatient(t, db)

	report := db.Begin("ISOLATION LEVEL REPEATABLE READ")
	report.Exec(`SET application_name = 'nightly'; SELECT FROM due.tasks`)
	session := fmt.Sprintf("session %d ", report.PID)
	p.waitFor(doctor.OK, session)
	p.patience = 0
	p.waitFor(doctor.Fault, "application nightly")
	p.cure(doctor.Fault, session)

	db.Exec(`BEGIN; UPDATE due.settings SET retention = '1 day'; PREPARE TRANSACTION 'pay''ment'`)
	p.cure(doctor.Fault, `prepared transaction 'pay''ment'`)

	leaveSlot(t, db, "old_standby")
	db.Exec(`DO $$ BEGIN FOR i IN 0 .. 10000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$`)
	p.cure(doctor.Fault, "replication slot old_standby (not in use")
}

// leaveSlot plays a standby that reports its oldest snapshot and then goes away.
func leaveSlot(t *testing.T, db *pgtest.DB, name string) {
	t.Helper()
	position := db.Text(`SELECT pg_current_wal_flush_lsn() FROM pg_create_physical_replication_slot($1)`, name)
	xmin, err := strconv.ParseUint(db.Text(`SELECT pg_current_xact_id()`), 10, 64)
	must(t, err)
	config := db.Config().Config
	config.RuntimeParams["replication"] = "database"
	standby, err := pgconn.ConnectConfig(t.Context(), &config)
	must(t, err)
	defer standby.Close(t.Context())

	standby.Frontend().Send(&pgproto3.Query{String: "START_REPLICATION SLOT " + name + " PHYSICAL " + position})
	// Hot standby feedback: a clock, xmin and its epoch, and no catalog xmin.
	feedback := make([]byte, 25)
	feedback[0] = 'h'
	binary.BigEndian.PutUint32(feedback[9:], uint32(xmin))
	binary.BigEndian.PutUint32(feedback[13:], uint32(xmin>>32))
	standby.Frontend().Send(&pgproto3.CopyData{Data: feedback})
	must(t, standby.Frontend().Flush())
	db.WaitFor("t", `SELECT xmin IS NOT NULL FROM pg_replication_slots`)
}
