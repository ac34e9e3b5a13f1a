// Package localpg runs a throwaway PostgreSQL server from the binaries installed on this machine.
package localpg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// Options adjusts a server. The zero value gives PostgreSQL's defaults.
type Options struct {
	// Settings are added to postgresql.conf, such as {"fsync": "off"}.
	Settings map[string]string
}

// Server is a PostgreSQL server on a loopback port, with its files in a temporary directory.
type Server struct {
	// URL reaches the database postgres as the superuser postgres, with a random password.
	URL string
	// Port stays the same across restarts.
	Port int

	bin      string
	dir      string
	owner    owner
	janitor  *exec.Cmd
	lifeline io.Closer
}

// Start creates a server and waits until it accepts connections. The server lives until
// [Server.Stop], or until this process ends in any way; ctx bounds only the start.
func Start(ctx context.Context, opts Options) (*Server, error) {
	bin, err := BinDir()
	if err != nil {
		return nil, err
	}
	owner, err := findOwner()
	if err != nil {
		return nil, err
	}
	return newServer(ctx, bin, owner, func(s *Server) error { return s.create(ctx, opts) })
}

// newServer gives a server its directory, for start to fill. It leaves nothing if that fails.
func newServer(ctx context.Context, bin string, owner owner, start func(*Server) error) (*Server, error) {
	dir, err := os.MkdirTemp("", "pgdue-postgres-")
	if err != nil {
		return nil, err
	}
	s := &Server{bin: bin, dir: dir, owner: owner}
	if err := s.startJanitor(ctx); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if err := start(s); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

// Stop ends the server and removes its files. A second call does nothing.
func (s *Server) Stop() error {
	if s.janitor.ProcessState != nil {
		return nil
	}
	_ = s.lifeline.Close()
	_ = s.janitor.Wait() // fails where TMPDIR lets only this user remove the emptied directory
	return os.RemoveAll(s.dir)
}

// Shutdown ends the server in order, and keeps its files for [Server.Resume].
func (s *Server) Shutdown(ctx context.Context) error {
	return s.run(ctx, "pg_ctl", "stop", "--pgdata=data", "--mode=fast")
}

// Crash ends the server without a checkpoint, so that [Server.Resume] runs crash recovery.
func (s *Server) Crash(ctx context.Context) error {
	return s.run(ctx, "pg_ctl", "stop", "--pgdata=data", "--mode=immediate")
}

// Resume starts the server again, and waits until it accepts connections.
func (s *Server) Resume(ctx context.Context) error {
	err := s.run(ctx, "pg_ctl", "start", "--pgdata=data", "--log=log", "--options=-p "+strconv.Itoa(s.Port))
	if err != nil {
		return fmt.Errorf("%w\n%s", err, s.Log())
	}
	return nil
}

// Restart is [Server.Shutdown], then [Server.Resume].
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Shutdown(ctx); err != nil {
		return err
	}
	return s.Resume(ctx)
}

// Log returns what the server has logged so far.
func (s *Server) Log() string {
	log, _ := os.ReadFile(filepath.Join(s.dir, "log")) // absent until the first start
	return string(log)
}

// FreePort returns a loopback TCP port that nothing listens on at this moment.
func FreePort() (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}

// startJanitor starts a shell that cleans up when its input closes. The kernel closes it when
// this process dies, so even SIGKILL leaves nothing behind.
func (s *Server) startJanitor(ctx context.Context) (err error) {
	if err := s.owner.give(s.dir); err != nil {
		return err
	}
	const script = `read -r _; "$1" stop --pgdata=data --mode=immediate; cd / && rm -rf "$2"`
	s.janitor = s.command(context.WithoutCancel(ctx), "sh", "-c", script, "janitor", filepath.Join(s.bin, "pg_ctl"), s.dir)
	if s.lifeline, err = s.janitor.StdinPipe(); err != nil {
		return err
	}
	if err := s.janitor.Start(); err != nil {
		return fmt.Errorf("work in %s as the server's user (set TMPDIR to choose another place): %w", s.dir, err)
	}
	return nil
}

func (s *Server) create(ctx context.Context, opts Options) (err error) {
	password := rand.Text()
	if err := s.write("password", password); err != nil {
		return err
	}
	if err := s.run(ctx, "initdb", "--pgdata=data", "--username=postgres", "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"); err != nil {
		return err
	}
	if err := s.write("data/postgresql.auto.conf", configuration(opts.Settings)); err != nil {
		return err
	}
	// Another process can take the port before the server does.
	for range 3 {
		if s.Port, err = FreePort(); err != nil {
			return err
		}
		s.URL = fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/postgres?sslmode=disable", password, s.Port)
		if err = s.Resume(ctx); err == nil {
			break
		}
	}
	return err
}

func configuration(extra map[string]string) string {
	settings := map[string]string{"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
	maps.Copy(settings, extra)
	escape := strings.NewReplacer(`'`, `''`, `\`, `\\`)
	var conf strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&conf, "%s = '%s'\n", name, escape.Replace(value))
	}
	return conf.String()
}

func (s *Server) write(name, content string) error {
	path := filepath.Join(s.dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		return err
	}
	return s.owner.give(path)
}
