// Package pgtest gives each test a real PostgreSQL database of its own, and runs the real binary.
//
//	func TestMain(m *testing.M) { pgtest.Main(m) }
//
//	func TestCancel(t *testing.T) {
//		t.Parallel()
//		db := pgtest.New(t)
//		db.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('cancel_unpaid', 42)`)
//		db.Daemon()
//		db.WaitFor("42|done", `SELECT key, outcome FROM due.history`)
//	}
//
// A package's tests share one throwaway server, or the one that the superuser's URL in
// TEST_DATABASE_URL reaches.
package pgtest

import (
	"context"
	"log"
	"os"
	"slices"
	"sync"
	"testing"
	"time"
)

// Timeout bounds every wait. It is generous, so that a loaded machine fails no test.
const Timeout = 2 * time.Minute

var atExit struct {
	sync.Mutex
	steps []func() error
}

// Main runs a package's tests, then removes what they shared. Call it from TestMain.
func Main(m *testing.M) {
	m.Run()
	for _, step := range slices.Backward(atExit.steps) {
		if err := step(); err != nil {
			log.Print("pgtest: ", err)
			os.Exit(1)
		}
	}
}

func onExit(step func() error) {
	atExit.Lock()
	defer atExit.Unlock()
	atExit.steps = append(atExit.steps, step)
}

// Eventually waits until holds returns true, and fails the test after [Timeout].
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	if !poll(holds) {
		t.Fatalf("waited %s for %s", Timeout, what)
	}
}

func poll(holds func() bool) bool {
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// OpenTempDir is like t.TempDir, but open to all users as /tmp is, since servers drop root.
func OpenTempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "pgdue-test-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o777|os.ModeSticky))
	return dir
}

// bounded does not derive from the test's context, which has ended by the time cleanups run.
func bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), Timeout)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
