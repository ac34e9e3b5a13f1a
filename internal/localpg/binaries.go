package localpg

import (
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
)

// Debian, Homebrew and the RPMs keep the server's programs off PATH, in a directory per version.
var installations = []string{
	"/usr/lib/postgresql/[1-9][0-9]/bin/initdb",
	"/opt/homebrew/opt/postgresql@[1-9][0-9]/bin/initdb",
	"/usr/local/opt/postgresql@[1-9][0-9]/bin/initdb",
	"/home/linuxbrew/.linuxbrew/opt/postgresql@[1-9][0-9]/bin/initdb",
	"/usr/pgsql-[1-9][0-9]/bin/initdb",
}

// BinDir returns the directory of the PostgreSQL server's programs: the one on PATH, or else
// the newest that a package manager installed.
func BinDir() (string, error) {
	var candidates []string
	if initdb, err := exec.LookPath("initdb"); err == nil {
		candidates = append(candidates, initdb)
	}
	for _, pattern := range installations {
		found, _ := filepath.Glob(pattern) // fails only for a malformed pattern
		slices.Reverse(found)
		candidates = append(candidates, found...)
	}
	for _, initdb := range candidates {
		initdb, err := filepath.EvalSymlinks(initdb)
		if err != nil {
			continue
		}
		// Homebrew's libpq has initdb, but no server.
		dir := filepath.Dir(initdb)
		if _, err := exec.LookPath(filepath.Join(dir, "postgres")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("no PostgreSQL server is installed: run `apt install postgresql` or " +
		"`brew install postgresql@18`, or put the directory of initdb on PATH")
}
