//go:build image

package cli_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/pgtest"
)

// TestImage needs buildah, but no container engine and no registry.
func TestImage(t *testing.T) {
	store := t.TempDir()
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command("buildah", append([]string{"--storage-driver=vfs",
			"--root", filepath.Join(store, "root"), "--runroot", filepath.Join(store, "run")}, args...)...)
		cmd.Env = append(os.Environ(), "BUILDAH_ISOLATION=chroot", "BUILDAH_FORMAT=docker") // OCI has no HEALTHCHECK
		return cmd
	}
	buildah := func(args ...string) string { return output(t, command(args...)) }
	t.Cleanup(func() {
		buildah("rm", "--all")
		buildah("rmi", "--all", "--force")
	})

	// This machine's Go stands in for the golang image, and its module cache for the proxy.
	goEnv := func(name string) string { return output(t, exec.Command("go", "env", name)) }
	output(t, exec.Command("go", "-C", checkout, "mod", "download"))
	base := buildah("from", "scratch")
	buildah("copy", base, goEnv("GOROOT"), "/usr/local/go")
	buildah("copy", base, cmp.Or(os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt"), "/etc/ssl/certs/ca-certificates.crt")
	buildah("config", "--env=PATH=/usr/local/go/bin", "--env=GOROOT=/usr/local/go", "--env=HOME=/root", "--env=GOTMPDIR=/", base)
	buildah("commit", "--rm", base, "localhost/go")
	buildah("build", "--tag=localhost/pgdue", "--build-arg=GO_IMAGE=localhost/go", "--build-arg=GOPROXY=file:///modules",
		"--volume="+filepath.Join(goEnv("GOMODCACHE"), "cache", "download")+":/modules:ro", checkout)

	var image struct {
		Docker struct {
			Config struct {
				User        string
				Entrypoint  []string
				Healthcheck struct{ Test []string }
			}
		}
	}
	must(t, json.Unmarshal([]byte(buildah("inspect", "--type=image", "localhost/pgdue")), &image))
	settings := image.Docker.Config
	if settings.User != "65532:65532" {
		t.Errorf("the image runs as %q", settings.User)
	}
	t.Log("size: ", buildah("images", "--format={{.Size}}", "localhost/pgdue"))

	db := pgtest.Empty(t)
	port, err := localpg.FreePort()
	must(t, err)
	inside := func(program []string) *exec.Cmd {
		return command(append([]string{"run", "--env=DATABASE_URL=" + db.URL,
			fmt.Sprint("--env=PGDUE_LISTEN=127.0.0.1:", port), buildah("from", "localhost/pgdue"), "--"}, program...)...)
	}
	daemon := pgtest.StartCommand(t, inside(settings.Entrypoint))
	waitForSchema(db)
	placeOverdueOrder(db)
	db.WaitFor("cancelled", orderStatus)

	healthcheck := settings.Healthcheck.Test[1:] // after CMD
	wantText(t, output(t, inside(healthcheck)), "ok")
	daemon.Signal(syscall.SIGTERM)
	daemon.Wait()
	pgtest.Eventually(t, "the health check to fail", func() bool { return inside(healthcheck).Run() != nil })
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}
