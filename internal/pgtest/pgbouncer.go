package pgtest

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/localpg"
)

// The pool is small and goes round, so that anything which relies on a session soon fails.
const pgbouncerConfig = `[databases]
* = host=%s port=%d

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
log_connections = 0
log_disconnections = 0
`

// PgBouncer returns the same database, reached through a real PgBouncer in transaction mode.
func (db *DB) PgBouncer() *DB {
	t, direct := db.t, db.Config()
	t.Helper()
	port, err := localpg.FreePort()
	check(t, err)
	dir := OpenTempDir(t)
	ini, users := filepath.Join(dir, "pgbouncer.ini"), filepath.Join(dir, "users")
	check(t, os.WriteFile(ini, fmt.Appendf(nil, pgbouncerConfig, direct.Host, direct.Port, port), 0o600))
	password := cmp.Or(direct.Password, "unused")
	check(t, os.WriteFile(users, fmt.Appendf(nil, "%q %q\n", direct.User, password), 0o600))

	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program = "/usr/sbin/pgbouncer" // Debian's, on root's PATH only
	}
	cmd := exec.Command(program, ini)
	cmd.Dir = dir
	check(t, localpg.DropRoot(cmd, ini, users))
	StartCommand(t, cmd).WaitForLog("process up")

	pooled := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(direct.User, password),
		Host:     fmt.Sprintf("127.0.0.1:%d", port),
		Path:     "/" + db.Name,
		RawQuery: "sslmode=disable",
	}
	return connect(t, db.server, db.Name, pooled.String(), pgx.QueryExecModeExec)
}
