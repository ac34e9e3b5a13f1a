package admin

import (
	"net/http"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestNoPageRunsAFunctionFromTheSearchPath(t *testing.T) {
	t.Parallel()
	db := fillShop(t, pgtest.New(t))
	db.Exec(`CREATE FUNCTION now() RETURNS timestamptz LANGUAGE plpgsql AS $$ BEGIN RAISE 'a look-alike ran'; END $$;
		ALTER DATABASE ` + db.Name + ` SET search_path = public, pg_catalog`)
	s := serve(t, db, nil)
	for _, page := range shopPages {
		s.get(page).want(http.StatusOK)
	}
}
