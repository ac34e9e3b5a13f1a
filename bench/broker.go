package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgdue/pgdue/internal/localpg"
)

// broker returns the URL of the lab's throwaway RabbitMQ, which it starts the first time.
func (t *trial) broker() *url.URL {
	if t.lab.broker != nil {
		return t.lab.broker
	}
	dir, err := os.MkdirTemp(t.lab.dir, "rabbitmq-")
	t.check(err)
	port := func() string {
		n, err := localpg.FreePort()
		t.check(err)
		return strconv.Itoa(n)
	}
	password := rand.Text()
	broker := &url.URL{Scheme: "amqp", User: url.UserPassword("bench", password), Host: "127.0.0.1:" + port()}
	config := fmt.Sprintf("listeners.tcp.default = %s\ndefault_user = bench\ndefault_pass = %s\n", broker.Host, password)
	t.check(os.WriteFile(filepath.Join(dir, "rabbitmq.conf"), []byte(config), 0o600))
	env := []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + port(), "RABBITMQ_DIST_PORT=" + port(),
		// Erlang's schedulers would otherwise spin on the cores that are being measured.
		"ERL_FLAGS=-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
		"RABBITMQ_NODENAME=bench@localhost", "RABBITMQ_MNESIA_BASE=" + dir, "RABBITMQ_LOG_BASE=" + dir,
		"RABBITMQ_CONF_ENV_FILE=" + dir + "/env", "RABBITMQ_CONFIG_FILE=" + dir + "/rabbitmq.conf",
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + dir + "/plugins",
	}
	// Left to Erlang, the port mapper would outlive the broker.
	t.startForLab(env, "epmd")
	t.startForLab(env, "rabbitmq-server")

	for deadline := time.Now().Add(t.lab.timeout); ; t.sleep(200 * time.Millisecond) {
		conn, err := amqp.Dial(broker.String())
		if err == nil {
			t.check(conn.Close())
			t.lab.broker = broker
			return broker
		}
		if time.Now().After(deadline) {
			t.check(fmt.Errorf("RabbitMQ did not start: %w", err))
		}
	}
}

// startForLab runs one of RabbitMQ's programs, and its children, until the lab closes.
func (t *trial) startForLab(env []string, program string) {
	// Debian's wrapper on PATH would switch to the system's own broker user.
	if direct, err := exec.LookPath("/usr/lib/rabbitmq/bin/" + program); err == nil {
		program = direct
	}
	cmd := exec.CommandContext(context.WithoutCancel(t.ctx), program)
	cmd.Env, cmd.SysProcAttr = env, &syscall.SysProcAttr{Setpgid: true}
	t.check(cmd.Start())
	t.lab.later(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait() // It reports the signal.
	})
}
