package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestDemoTellsTheWholeStory(t *testing.T) {
	t.Parallel()
	tmp := pgtest.OpenTempDir(t)
	demo := pgtest.Start(t, []string{"TMPDIR=" + tmp, "DATABASE_URL=not for the demo"}, "demo")
	for _, event := range []string{
		"placed", "pays at once", "webhook received, on attempt 1", "pays after the reminder",
		"withdrawn  cancel_unpaid: status is 'paid'", "back in stock", "refund", "answered 503", "webhook received, on attempt 2",
	} {
		demo.WaitForLog(event)
	}
	demo.Signal(os.Interrupt)
	demo.WantExit(0)

	for _, line := range []string{
		`cancelled +[1-9]\d*`,
		`paid +[1-9]\d*`,
		`cancel_unpaid +done +[1-9]\d* +\d+`,
		`cancel_unpaid +withdrawn +[1-9]\d* *`,
		`notebook( +\d+){4} +0`, `teapot( +\d+){4} +0`, `umbrella( +\d+){4} +0`,
	} {
		if !regexp.MustCompile(`(?m)^ +` + line + `$`).MatchString(demo.Stdout()) {
			t.Errorf("the summary has no line like %s", line)
		}
	}
	if left, err := os.ReadDir(tmp); len(left) > 0 || err != nil {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestInstalledBinaryNeedsNoCheckout(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	install := exec.Command("go", "install", "-ldflags=-w", ".")
	install.Dir = checkout
	install.Env = append(os.Environ(), "GOBIN="+home)
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}

	cmd := exec.Command(filepath.Join(home, "pgdue"), "demo", "--duration=1s")
	cmd.Dir = home
	demo := pgtest.StartCommand(t, cmd)
	demo.WantExit(0)
	wantText(t, demo.Stdout(), "order 1", "Summary")
}
