package localpg

import (
	"context"
	"os/exec"
	"path/filepath"
	"strconv"
)

// Wrapped returns a command that runs a shut-down server in the foreground, under another program
// such as faketime. It ends when the server does.
func (s *Server) Wrapped(program string, args ...string) *exec.Cmd {
	cmd := s.command(context.Background(), program, args...)
	cmd.Args = append(cmd.Args, filepath.Join(s.bin, "postgres"), "-D", "data", "-p", strconv.Itoa(s.Port))
	return cmd
}
