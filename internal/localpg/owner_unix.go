//go:build unix

package localpg

import (
	"fmt"
	"os"
	"os/user"
	"syscall"
)

// owner is the user that the server runs as: the caller, or nobody, since PostgreSQL refuses root.
type owner struct{ credential *syscall.Credential }

func findOwner() (owner, error) {
	if os.Geteuid() != 0 {
		return owner{}, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return owner{}, fmt.Errorf("find a user other than root to run PostgreSQL: %w", err)
	}
	var credential syscall.Credential
	_, err = fmt.Sscan(nobody.Uid+" "+nobody.Gid, &credential.Uid, &credential.Gid)
	return owner{&credential}, err
}

func (o owner) give(path string) error {
	if o.credential == nil {
		return nil
	}
	return os.Chown(path, int(o.credential.Uid), int(o.credential.Gid))
}

// attributes also keeps Ctrl-C from the child, so that the caller can stop things in order.
func (o owner) attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: o.credential, Setpgid: true}
}
