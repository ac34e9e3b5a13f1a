package localpg

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

func (s *Server) run(ctx context.Context, tool string, args ...string) error {
	if output, err := s.command(ctx, filepath.Join(s.bin, tool), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", tool, err, output)
	}
	return nil
}

func (s *Server) command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = s.dir
	// The caller's PG* variables describe some other server. On macOS a server needs a locale.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	cmd.SysProcAttr = s.owner.attributes()
	return cmd
}

// DropRoot makes cmd run as the user that servers run as, and gives that user the paths.
// It is for companions that refuse root as PostgreSQL does, such as PgBouncer.
func DropRoot(cmd *exec.Cmd, paths ...string) error {
	owner, err := findOwner()
	if err != nil {
		return err
	}
	cmd.SysProcAttr = owner.attributes()
	for _, path := range paths {
		if err := owner.give(path); err != nil {
			return err
		}
	}
	return nil
}

// Wrapped returns a command that runs a shut-down server in the foreground, under another program
// such as faketime. It ends when the server does.
func (s *Server) Wrapped(program string, args ...string) *exec.Cmd {
	cmd := s.command(context.Background(), program, args...)
	cmd.Args = append(cmd.Args, filepath.Join(s.bin, "postgres"), "-D", "data", "-p", strconv.Itoa(s.Port))
	return cmd
}
