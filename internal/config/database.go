package config

import (
	"cmp"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/dburl"
)

// Database returns the settings of one connection, for commands that need no scheduler.
// Its error never quotes DATABASE_URL.
func (c *Config) Database() (*pgx.ConnConfig, error) {
	pool, err := dburl.Parse(c.DatabaseURL)
	if err != nil {
		return nil, err
	}
	conn := pool.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 10*time.Second)
	conn.DefaultQueryExecMode = pgx.QueryExecModeExec // prepared statements do not pass every pooler
	return conn, nil
}
