package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const urlExample = "postgres://user:password@localhost:5432/shop" //nolint:gosec // an example, not a password

// strayAt matches a URL with an @ after the place where its host begins. That comes of an
// unescaped @ or / in a password, part of which would then show up in errors as the host.
var strayAt = regexp.MustCompile(`^postgres(ql)?://[^@/]*[@/][^?]*@`)

// Database returns the settings of one connection, for commands that need no scheduler.
// Its error never quotes DATABASE_URL.
func (c *Config) Database() (*pgx.ConnConfig, error) {
	if strayAt.MatchString(c.DatabaseURL) {
		return nil, errors.New("DATABASE_URL has an @ in its host or database; " +
			"in a user name or password, write @ as %40 and / as %2F")
	}
	pool, err := pgxpool.ParseConfig(c.DatabaseURL) // takes out the pool_* options, which a server would refuse
	if err != nil && c.DatabaseURL == "" {
		return nil, fmt.Errorf("the PG* variables are not valid (%s); mend them, or set DATABASE_URL=%s", reason(err), urlExample)
	}
	if err != nil {
		return nil, fmt.Errorf("DATABASE_URL is not valid (%s); it must look like %s, "+
			"with special characters in the password percent-encoded", reason(err), urlExample)
	}
	conn := pool.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 10*time.Second)
	conn.DefaultQueryExecMode = pgx.QueryExecModeExec // prepared statements do not pass every pooler
	return conn, nil
}

// reason returns what pgx found wrong, without the parts that may quote a misplaced password:
// the connection string, and any cause that is not about TLS.
func reason(err error) string {
	parse, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return "it cannot be parsed"
	}
	parse.ConnString = ""
	_, text, _ := strings.Cut(parse.Error(), ": ")
	if cause := parse.Unwrap(); cause != nil && !strings.HasPrefix(text, "failed to configure TLS") {
		return strings.TrimSuffix(text, " ("+cause.Error()+")")
	}
	return text
}
