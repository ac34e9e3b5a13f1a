package pgtest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// binary builds pgdue, with the race detector if the tests have it.
var binary = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "pgdue-binary-")
	if err != nil {
		return "", err
	}
	onExit(func() error { return os.RemoveAll(dir) })
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	path := filepath.Join(dir, "pgdue")
	build := exec.Command("go", "build", fmt.Sprintf("-race=%t", race), "-ldflags=-w", "-o", path, "github.com/pgdue/pgdue")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build pgdue: %w\n%s", err, output)
	}
	return path, nil
})

// Binary returns the path of pgdue, built once for the package's tests.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	check(t, err)
	return path
}

// Process is a program that is killed when the test ends. A failed test shows its output.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
	stdout transcript
	log    transcript
}

// Daemon starts `pgdue run` on the database. See [Start] for env.
func (db *DB) Daemon(env ...string) *Process {
	db.t.Helper()
	return Start(db.t, append([]string{"DATABASE_URL=" + db.URL}, env...), "run")
}

// Run runs a pgdue command on the database, fails the test unless it succeeds, and returns its
// standard output.
func (db *DB) Run(args ...string) string {
	db.t.Helper()
	p := Start(db.t, []string{"DATABASE_URL=" + db.URL}, args...)
	p.WantExit(0)
	return p.Stdout()
}

// Start starts pgdue. Its environment is PATH, PGDUE_LISTEN=off and the NAME=value pairs of env,
// of which the last for a name wins.
func Start(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	cmd := exec.Command(Binary(t), args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "PGDUE_LISTEN=off", "GORACE=atexit_sleep_ms=0"}, env...)
	return StartCommand(t, cmd)
}

// StartCommand starts any program.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&p.stdout, &p.log), &p.log
	cmd.WaitDelay = time.Second // a grandchild may hold the output open
	dieWithParent(cmd)
	check(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // Process.Wait reports the status
	}()
	t.Cleanup(func() {
		p.Kill()
		if strings.Contains(p.Log(), "WARNING: DATA RACE") {
			t.Error("the race detector fired")
		}
		if t.Failed() {
			t.Logf("output of %s:\n%s", cmd, p.Log())
		}
	})
	return p
}

// Log returns the standard output and standard error so far.
func (p *Process) Log() string { return p.log.String() }

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// WaitForLog waits until the [Process.Log] contains substring.
func (p *Process) WaitForLog(substring string) {
	p.t.Helper()
	logged := func() bool { return strings.Contains(p.Log(), substring) }
	poll(func() bool { return !p.Running() || logged() })
	if !logged() {
		p.t.Fatalf("%s did not print %q", p.cmd, substring)
	}
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Signal sends a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(signal))
}

// Kill sends SIGKILL, and waits for the process to end.
func (p *Process) Kill() {
	p.t.Helper()
	if err := p.cmd.Process.Kill(); !errors.Is(err, os.ErrProcessDone) {
		check(p.t, err)
	}
	<-p.exited
}

// Wait returns the exit code, or -1 if a signal ended the process. It fails the test after [Timeout].
func (p *Process) Wait() int {
	p.t.Helper()
	Eventually(p.t, p.cmd.String()+" to exit", func() bool { return !p.Running() })
	return p.cmd.ProcessState.ExitCode()
}

// WantExit waits for the process, and fails the test unless it exits with code.
func (p *Process) WantExit(code int) {
	p.t.Helper()
	if got := p.Wait(); got != code {
		p.t.Fatalf("%s exited with %d, want %d", p.cmd, got, code)
	}
}

// transcript is a buffer that can be read while a process writes it.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
