package pgtest

import (
	"os/exec"
	"syscall"
)

// dieWithParent covers a test binary that ends without its cleanups, as on a timeout.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
