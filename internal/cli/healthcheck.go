package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/pgdue/pgdue/internal/config"
)

type healthcheckCommand struct {
	Live bool `help:"Ask only whether the process answers (/healthz), not whether it can work (/readyz)."`
}

func (c healthcheckCommand) Run(ctx context.Context, env environment) error {
	cfg, err := config.Load(ctx, env)
	if err != nil {
		return err
	}
	if cfg.Listen == config.Off {
		return errors.New("PGDUE_LISTEN is off, so there is no port to ask; set it to an address such as 127.0.0.1:8080")
	}
	path := "/readyz"
	if c.Live {
		path = "/healthz"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+reachable(cfg.Listen)+path, nil)
	if err != nil {
		return err
	}
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{}} // never through a proxy
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("no daemon answers at PGDUE_LISTEN: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return fmt.Errorf("%s answered %d: %s", path, response.StatusCode, bytes.TrimSpace(reason))
	}
	fmt.Println("ok")
	return nil
}

// reachable turns an address that listens on every interface into one that can be dialled.
func reachable(listen string) string {
	host, port, _ := net.SplitHostPort(listen) // config has checked it
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}
