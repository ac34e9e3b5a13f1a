package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/pgdue/pgdue/internal/migrate"
)

// version is for builds without a Git checkout, which set it with
// -ldflags '-X github.com/pgdue/pgdue/internal/cli.version=v1.2.3'.
var version string

type versionCommand struct{}

func (versionCommand) Run() error {
	_, err := fmt.Println(versionLine())
	return err
}

func versionLine() string {
	return fmt.Sprintf("pgdue %s, schema %d, %s %s/%s",
		release(), migrate.Latest(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func release() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
