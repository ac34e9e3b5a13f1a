package localpg_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/pgtest"
)

// privateTemp gives the test an empty TMPDIR.
func privateTemp(t *testing.T) string {
	t.Helper()
	dir := pgtest.OpenTempDir(t)
	t.Setenv("TMPDIR", dir)
	return dir
}

func empty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == 0
}

func listening(port int) bool {
	conn, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	return err == nil && conn.Close() == nil
}

func TestStopLeavesNothing(t *testing.T) {
	dir := privateTemp(t)
	server, err := localpg.Start(t.Context(), localpg.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if err := server.Restart(t.Context()); err != nil || !listening(server.Port) || empty(dir) {
		t.Errorf("the server is not up after a restart: %v", err)
	}
	if err := server.Stop(); err != nil || listening(server.Port) || !empty(dir) {
		t.Errorf("the server or its files are still there: %v", err)
	}
}

func TestFailedStartExplainsAndLeavesNothing(t *testing.T) {
	dir := privateTemp(t)
	_, err := localpg.Start(t.Context(), localpg.Options{Settings: map[string]string{"fsync": "perhaps"}})
	if err == nil || !strings.Contains(err.Error(), "fsync") || !empty(dir) {
		t.Errorf("Start = %v; directory empty: %t", err, empty(dir))
	}
}

func TestKilledParentLeavesNothing(t *testing.T) {
	if os.Getenv("BE_THE_PARENT") != "" {
		server, err := localpg.Start(t.Context(), localpg.Options{})
		if err != nil {
			t.Fatal(err)
		}
		fmt.Println(server.Port, "is up")
		pgtest.Eventually(t, "the kill", func() bool { return !listening(server.Port) })
		t.Fatal(server.Stop())
	}

	dir := privateTemp(t)
	t.Setenv("BE_THE_PARENT", "1")
	parent := pgtest.StartCommand(t, exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$"))
	parent.WaitForLog("is up")
	var port int
	if _, err := fmt.Sscan(parent.Stdout(), &port); err != nil {
		t.Fatal(err)
	}

	parent.Kill()
	pgtest.Eventually(t, "the server and its files to go", func() bool { return !listening(port) && empty(dir) })
}
