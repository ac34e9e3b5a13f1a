//go:build !unix

package localpg

import (
	"errors"
	"syscall"
)

type owner struct{}

func findOwner() (owner, error) {
	return owner{}, errors.New("a throwaway PostgreSQL server needs Linux, macOS or another Unix")
}

func (owner) give(string) error { return nil }

func (owner) attributes() *syscall.SysProcAttr { return nil }
