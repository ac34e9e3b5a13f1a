package handlers_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgdue/pgdue/internal/pgtest"
)

const (
	brokerPassword = "MARKED-broker-password"
	// maxMessageSize is the default of RabbitMQ 4.
	maxMessageSize = 16 << 20
)

// broker is a real RabbitMQ, with its files in a temporary directory and every port on loopback.
type broker struct {
	t                   *testing.T
	address, tlsAddress string
	caFile              string
	environ             []string
	process             *pgtest.Process
}

func startBroker(t *testing.T) *broker {
	t.Helper()
	dir, ports := t.TempDir(), freePorts(t, 4)
	b := &broker{t: t, address: "127.0.0.1:" + ports[0], tlsAddress: "127.0.0.1:" + ports[1]}
	_, b.caFile = certificate(t)
	config := fmt.Sprintf(`listeners.tcp.default = %s
listeners.ssl.default = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
ssl_options.verify = verify_none
max_message_size = %d
default_user = app
default_pass = %s
`, b.address, b.tlsAddress, b.caFile, filepath.Join(filepath.Dir(b.caFile), "key.pem"), maxMessageSize, brokerPassword)
	must(t, os.WriteFile(filepath.Join(dir, "rabbitmq.conf"), []byte(config), 0o600))
	b.environ = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + ports[2], "RABBITMQ_DIST_PORT=" + ports[3],
		"ERL_FLAGS=-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
		"RABBITMQ_NODENAME=test@localhost",
		"RABBITMQ_CONF_ENV_FILE=" + filepath.Join(dir, "rabbitmq-env.conf"),
		"RABBITMQ_CONFIG_FILE=" + filepath.Join(dir, "rabbitmq.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + filepath.Join(dir, "advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(dir, "plugins"),
		"RABBITMQ_MNESIA_BASE=" + dir, "RABBITMQ_LOG_BASE=" + dir,
		// With input allowed the start script becomes the server, and so takes the test's signals.
		"RABBITMQ_ALLOW_INPUT=1", "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-noinput",
	}
	// Erlang would start its own port mapper, which outlives the server.
	b.run(t, "epmd")
	pgtest.Eventually(t, "epmd to listen", func() bool { return b.command("epmd", "-names").Run() == nil })
	b.start()
	return b
}

func freePorts(t *testing.T, n int) []string {
	t.Helper()
	ports := make([]string, n)
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer listener.Close()
		_, ports[i], _ = net.SplitHostPort(listener.Addr().String())
	}
	return ports
}

// command prefers Debian's own scripts to the wrappers on PATH, which switch to the system's user.
func (b *broker) command(name string, args ...string) *exec.Cmd {
	if path, err := exec.LookPath("/usr/lib/rabbitmq/bin/" + name); err == nil {
		name = path
	}
	cmd := exec.Command(name, args...)
	cmd.Env = b.environ
	return cmd
}

func (b *broker) run(t *testing.T, name string, args ...string) *pgtest.Process {
	t.Helper()
	return pgtest.StartCommand(t, b.command(name, args...))
}

func (b *broker) start() {
	b.process = b.run(b.t, "rabbitmq-server")
	pgtest.Eventually(b.t, "RabbitMQ to start", func() bool {
		conn, err := b.dial()
		return !b.process.Running() || err == nil && conn.Close() == nil
	})
	if !b.process.Running() {
		b.t.Fatal("RabbitMQ did not start")
	}
}

func (b *broker) dial() (*amqp.Connection, error) {
	return amqp.Dial("amqp://app:" + brokerPassword + "@" + b.address)
}

// freeze makes the broker fall silent, with its connections open, until thaw.
func (b *broker) freeze() (thaw func()) {
	b.process.Signal(syscall.SIGSTOP)
	return func() { b.process.Signal(syscall.SIGCONT) }
}

// block raises the memory alarm, under which the broker stops reading from publishers.
func (b *broker) block(t *testing.T) (unblock func()) {
	t.Helper()
	b.run(t, "rabbitmqctl", "set_vm_memory_high_watermark", "0").WantExit(0)
	return func() { b.run(t, "rabbitmqctl", "set_vm_memory_high_watermark", "0.4").WantExit(0) }
}

// url is what a handler holds. It needs brokerSecret in the environment.
func (b *broker) url(query string) string { return "amqp://app:${RABBIT}@" + b.address + "/?" + query }

const brokerSecret = "PGDUE_SECRET_RABBIT=" + brokerPassword

func (b *broker) channel(t *testing.T) *amqp.Channel {
	t.Helper()
	conn, err := b.dial()
	must(t, err)
	t.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) })
	channel, err := conn.Channel()
	must(t, err)
	return channel
}

// declare makes a durable queue, which the default exchange routes to by its name.
func (b *broker) declare(t *testing.T, queue string, arguments amqp.Table) {
	t.Helper()
	_, err := b.channel(t).QueueDeclare(queue, true, false, false, false, arguments)
	must(t, err)
}

// take empties a queue.
func (b *broker) take(t *testing.T, queue string) []amqp.Delivery {
	t.Helper()
	var messages []amqp.Delivery
	for channel := b.channel(t); ; {
		message, found, err := channel.Get(queue, true)
		must(t, err)
		if !found {
			return messages
		}
		messages = append(messages, message)
	}
}
