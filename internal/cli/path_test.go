package cli_test

import (
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestCommandsRunNoFunctionFromTheSearchPath(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	// The command's own lower() would find this, were its path not fixed.
	db.Exec(`INSERT INTO due.handlers (name, kind, go_func) VALUES ('mail', 'run', 'mail');
		CREATE FUNCTION lower(text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN RAISE 'a look-alike ran'; END $$;
		ALTER DATABASE ` + db.Name + ` SET search_path = public, pg_catalog`)
	if out := db.Run("pause", "mail"); !strings.Contains(out, "mail") {
		t.Error(out)
	}
}
