package deploy_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// load reads a YAML or JSON file.
func load(t *testing.T, path string, into any) {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	must(t, yaml.Unmarshal(text, into))
}

func freeAddress(t *testing.T) string {
	t.Helper()
	port, err := localpg.FreePort()
	must(t, err)
	return fmt.Sprintf("127.0.0.1:%d", port)
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"check rules prometheus/rules.yml", "test rules prometheus/rules_test.yml"} {
		if output, err := exec.Command("promtool", strings.Fields(args)...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, output)
		}
	}
}

// prometheus is the address of a real server.
type prometheus string

func startPrometheus(t *testing.T, target string) prometheus {
	t.Helper()
	dir, address := t.TempDir(), freeAddress(t)
	rules, err := filepath.Abs("prometheus/rules.yml")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: pgdue, static_configs: [{targets: [%q]}]}]`, rules, target), 0o600))
	pgtest.StartCommand(t, exec.Command("prometheus", "--config.file", filepath.Join(dir, "prometheus.yml"),
		"--storage.tsdb.path", dir, "--web.listen-address", address)).WaitForLog("Server is ready")
	return prometheus(address)
}

// waitFor repeats a query until it gives a number.
func (p prometheus) waitFor(t *testing.T, query string) {
	t.Helper()
	pgtest.Eventually(t, "a result of "+query, func() bool {
		response, err := http.PostForm("http://"+string(p)+"/api/v1/query", url.Values{"query": {query}})
		must(t, err)
		defer response.Body.Close()
		var answer struct {
			Error string
			Data  struct{ Result []struct{ Value [2]any } }
		}
		must(t, json.NewDecoder(response.Body).Decode(&answer))
		if answer.Error != "" {
			t.Fatalf("%s: %s", query, answer.Error)
		}
		for _, series := range answer.Data.Result {
			if series.Value[1] != "NaN" {
				return true
			}
		}
		return false
	})
}

func TestQueriesAgainstARealDaemon(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`
		CREATE FUNCTION work() RETURNS void LANGUAGE sql AS '';
		CREATE FUNCTION fail() RETURNS integer LANGUAGE sql AS 'SELECT 1 / (random() * 0)::integer';
		CREATE FUNCTION gone() RETURNS void LANGUAGE sql AS '';
		INSERT INTO due.handlers (name, kind, call, max_attempts, backoff, backoff_factor, rate_limit, pause_at_limit, paused) VALUES
			('retrying', 'run', 'fail', 10000, '100 ms', 1, NULL, false, false),
			('dying',    'run', 'fail', 1, '1 s', 1, NULL, false, false),
			('broken',   'run', 'gone', 1, '1 s', 1, NULL, false, false),
			('braking',  'run', 'work', 1, '1 s', 1, 1, true, false),
			('behind',   'run', 'work', 1, '1 s', 1, 1, false, false),
			('paused',   'run', 'work', 1, '1 s', 1, NULL, false, true),
			('orphan',   'run', 'work', 1, '1 s', 1, NULL, false, false);
		DROP FUNCTION gone;
		INSERT INTO due.schedules (name, cron, handler) VALUES ('never', '0 0 30 2 *', 'dying');
		INSERT INTO due.tasks (handler, run_at) SELECT name, now() - interval '2 hours' FROM due.handlers;
		INSERT INTO due.tasks (handler, run_at) SELECT 'behind', now() - interval '2 hours' FROM generate_series(1, 600)`)
	address := freeAddress(t)
	db.Daemon("PGDUE_LISTEN="+address, "PGDUE_HANDLERS=retrying,dying,broken,braking,behind,paused")
	server := startPrometheus(t, address)

	for alert, handler := range map[string]string{
		"PgdueLag": "behind", "PgdueHandlerProblem": "broken", "PgdueHandlerBraked": "braking", "PgdueDeadTasks": "dying",
		"PgdueHandlerUnserved": "orphan", "PgdueHandlerLeftPaused": "paused", "PgdueAttemptsFailing": "retrying",
		"PgdueScheduleProblem": "dying",
	} {
		server.waitFor(t, fmt.Sprintf("ALERTS{alertname=%q, handler=%q}", alert, handler))
	}
	server.waitFor(t, `absent(ALERTS{alertname=~"PgdueNoDaemon|PgdueDatabaseUnreachable|PgdueDeliveriesStuck"})`)

	var adapter struct {
		ExternalRules []struct{ SeriesQuery, MetricsQuery string }
	}
	load(t, "prometheus/adapter.yml", &adapter)
	server.waitFor(t, adapter.ExternalRules[0].SeriesQuery)
	server.waitFor(t, adapter.ExternalRules[0].MetricsQuery+" > 7200")

	// Without its fallback to zero, a query with a wrong name gives nothing.
	fill := strings.NewReplacer("$job", "pgdue", "$handler", ".+", "$__rate_interval", "1m", " or vector(0)", "")
	for _, query := range grafanaQueries(t) {
		server.waitFor(t, fill.Replace(query))
	}
}

func grafanaQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	load(t, "grafana/pgdue.json", &dashboard)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	labelValues := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(variable.Query, "count by ($2) ($1)"))
		}
	}
	return queries
}
