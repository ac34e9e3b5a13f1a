package pgtest

import "github.com/pgdue/pgdue/internal/localpg"

// Replica returns the same database on a new streaming replica of its [OwnServer].
func (db *DB) Replica(primary *localpg.Server) (*DB, *localpg.Server) {
	t := db.t
	t.Helper()
	replica, err := primary.Replica(t.Context())
	check(t, err)
	t.Cleanup(func() { check(t, replica.Stop()) })
	s, err := serverAt(replica.URL)
	check(t, err)
	return connect(t, s, db.Name, s.databaseURL(db.Name), uncached), replica
}
