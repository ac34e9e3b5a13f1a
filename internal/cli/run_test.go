package cli_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// listening is a daemon with its HTTP port open.
type listening struct {
	*pgtest.Process
	t       *testing.T
	address string
}

var loggedAddress = regexp.MustCompile(`"msg":"listening","address":"([^"]+)"`)

func startListening(t *testing.T, db *pgtest.DB, env ...string) listening {
	t.Helper()
	daemon := db.Daemon(append(env, "PGDUE_LISTEN=127.0.0.1:0")...)
	daemon.WaitForLog(`"listening"`)
	return listening{daemon, t, loggedAddress.FindStringSubmatch(daemon.Log())[1]}
}

func (d listening) waitFor(path string, status int) {
	d.t.Helper()
	pgtest.Eventually(d.t, fmt.Sprint(path, " to answer ", status), func() bool {
		response, err := http.Get("http://" + d.address + path)
		must(d.t, err)
		defer response.Body.Close()
		return response.StatusCode == status
	})
}

// healthcheck runs the command, and returns its output.
func (d listening) healthcheck(code int, args ...string) string {
	d.t.Helper()
	_, port, _ := strings.Cut(d.address, ":")
	p := pgtest.Start(d.t, []string{"PGDUE_LISTEN=:" + port}, append([]string{"healthcheck"}, args...)...)
	p.WantExit(code)
	return p.Log()
}

func TestHealthFollowsTheDatabase(t *testing.T) {
	t.Parallel()
	db, server := pgtest.OwnServer(t, nil)
	placeOverdueOrder(db)
	must(t, server.Shutdown(t.Context()))

	daemon := startListening(t, db)
	daemon.WaitForLog("connection refused")
	daemon.healthcheck(0, "--live")
	refusal := daemon.healthcheck(1)
	wantText(t, refusal, "503", "not ready")
	for _, private := range []string{db.Config().Host, db.Config().User, db.Name} {
		if strings.Contains(refusal, private) {
			t.Errorf("/readyz shows %q to anyone: %s", private, refusal)
		}
	}

	must(t, server.Resume(t.Context()))
	daemon.waitFor("/readyz", 200)
	daemon.healthcheck(0)
	db.WaitFor("cancelled", orderStatus)

	must(t, server.Crash(t.Context()))
	daemon.waitFor("/readyz", 503)
	daemon.waitFor("/healthz", 200)

	daemon.Signal(syscall.SIGTERM)
	daemon.WantExit(0)
	if strings.Contains(daemon.Log()+refusal, db.Config().Password) {
		t.Error("the password was printed")
	}
}

func TestBusyPortStopsTheStart(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	daemon := pgtest.Empty(t).Daemon("PGDUE_LISTEN=" + other.Listener.Addr().String())
	daemon.WantExit(1)
	wantText(t, daemon.Log(), "address already in use", "PGDUE_LISTEN")
}

func TestNoCommandRunsOnThePGVariables(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	placeOverdueOrder(db)
	cfg := db.Config()
	daemon := pgtest.Start(t, []string{
		"DATABASE_URL=", "PGHOST=" + cfg.Host, fmt.Sprint("PGPORT=", cfg.Port),
		"PGUSER=" + cfg.User, "PGPASSWORD=" + cfg.Password, "PGDATABASE=" + db.Name,
	})
	db.WaitFor("cancelled", orderStatus)
	daemon.Signal(os.Interrupt)
	daemon.WantExit(0)
}

// stopMidDelivery sends SIGTERM to a daemon whose one delivery stays unanswered until answer is called.
func stopMidDelivery(t *testing.T, db *pgtest.DB, shutdownTimeout string) (daemon listening, answer func()) {
	t.Helper()
	var arrived atomic.Bool
	held, answer := context.WithCancel(t.Context())
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		arrived.Store(true)
		<-held.Done()
	}))
	t.Cleanup(endpoint.Close)
	db.Exec(`INSERT INTO due.handlers (name, kind, url, secret, timeout) VALUES ('notify', 'run', $1, 'none', '10 minutes')`, endpoint.URL)
	db.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('notify', 'first')`)

	daemon = startListening(t, db, "PGDUE_SHUTDOWN_TIMEOUT="+shutdownTimeout)
	pgtest.Eventually(t, "the delivery", arrived.Load)
	daemon.Signal(syscall.SIGTERM)
	return daemon, answer
}

func TestStopLetsADeliveryFinish(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	daemon, answer := stopMidDelivery(t, db, "10m")
	daemon.waitFor("/readyz", 503)
	daemon.waitFor("/healthz", 200)

	answer()
	daemon.WantExit(0)
	db.Want("first|done", `SELECT key, outcome FROM due.history`)
}

func TestShutdownTimeoutCostsNoAttempt(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	daemon, _ := stopMidDelivery(t, db, "100ms")

	daemon.WantExit(0)
	db.Want("first|0", `SELECT key, attempt FROM due.tasks`)
	db.Want("0", `SELECT running FROM due.status`)
}

func TestSecondSignalExitsAtOnce(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	daemon, _ := stopMidDelivery(t, db, "10m")
	daemon.waitFor("/readyz", 503)

	daemon.Signal(syscall.SIGTERM)
	daemon.WantExit(1)
	db.Want("first", `SELECT key FROM due.tasks`)
}

func TestDrainRunsWhatIsDueAndNamesTheRest(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	placeOverdueOrder(db)
	db.Exec(`
		CREATE FUNCTION nothing() RETURNS void LANGUAGE sql AS '';
		INSERT INTO due.handlers (name, kind, call, paused) VALUES ('on_hold', 'run', 'nothing', true);
		INSERT INTO due.tasks (handler, key, run_at)
		VALUES ('on_hold', 1, now()), ('cancel_unpaid', 43, now() + interval '1 day')`)

	wantText(t, db.Run("drain"), "on_hold left waiting", "paused")
	db.Want("cancelled", orderStatus)
	db.Want("1\n43", `SELECT key FROM due.tasks ORDER BY key`)
}
