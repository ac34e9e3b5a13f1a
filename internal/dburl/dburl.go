// Package dburl parses the address of the database, with errors that never show its password.
package dburl

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const urlExample = "postgres://user:password@localhost:5432/shop" //nolint:gosec // an example, not a password

// descriptions is more than the number of statements that pgdue has.
const descriptions = 512

// strayAt matches a URL with an @ after the place where its host begins. That comes of an
// unescaped @ or / in a password, part of which would then show up in errors as the host.
var strayAt = regexp.MustCompile(`^postgres(ql)?://[^@/]*[@/][^?]*@`)

// scheme matches the start of a URL in any letter case. pgx knows only lower case.
var scheme = regexp.MustCompile(`(?i)^postgres(ql)?://`)

// settingName matches what the server could know as a setting.
var settingName = regexp.MustCompile(`^[\w.$]+$`)

// Parse reads a URL or a list of keywords. An empty one means the PG* variables.
func Parse(url string) (*pgxpool.Config, error) {
	url = scheme.ReplaceAllStringFunc(url, strings.ToLower)
	if strayAt.MatchString(url) {
		return nil, errors.New("DATABASE_URL has an @ in its host or database; " +
			"in a user name or password, write @ as %40 and / as %2F")
	}
	pool, err := pgxpool.ParseConfig(url)
	if err != nil && url == "" {
		return nil, fmt.Errorf("the PG* variables are not valid (%s); mend them, or set DATABASE_URL=%s", reason(err), urlExample)
	}
	if err != nil {
		return nil, fmt.Errorf("DATABASE_URL is not valid (%s); it must look like %s, "+
			"with special characters in the password percent-encoded", reason(err), urlExample)
	}
	// pgx reads a URL of another scheme, or one in quotes, as a single keyword up to its first =. It would
	// connect to the default server and send that as a setting, and the refusal would quote the password.
	for name := range pool.ConnConfig.RuntimeParams {
		if !settingName.MatchString(name) {
			return nil, fmt.Errorf("DATABASE_URL is not valid; it must look like %s, with no quotes around it", urlExample)
		}
	}
	// A URL shared with an application may turn this cache off. pgx then refuses every statement of the daemon's.
	pool.ConnConfig.DescriptionCacheCapacity = descriptions
	return pool, nil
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
