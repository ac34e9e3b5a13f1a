package pgtest

import (
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	toxiproxy "github.com/Shopify/toxiproxy/v2/client"

	"github.com/pgdue/pgdue/internal/localpg"
)

// toxiproxyServer builds the tool that go.mod names, and returns its path.
var toxiproxyServer = sync.OnceValues(func() (string, error) {
	var complaints strings.Builder
	build := exec.Command("go", "tool", "-n", "github.com/Shopify/toxiproxy/v2/cmd/server")
	build.Stderr = &complaints
	path, err := build.Output()
	if err != nil {
		return "", fmt.Errorf("build toxiproxy: %w\n%s", err, &complaints)
	}
	return strings.TrimSpace(string(path)), nil
})

// Link is a network path to a database, through a real Toxiproxy.
type Link struct {
	// URL reaches the database over this path, and Address is its host and port.
	URL, Address string

	t     testing.TB
	proxy *toxiproxy.Proxy
}

var directions = []string{"upstream", "downstream"}

// Link returns a new path to the database.
func (db *DB) Link() *Link {
	t, direct := db.t, db.Config()
	t.Helper()
	program, err := toxiproxyServer()
	check(t, err)
	port, err := localpg.FreePort()
	check(t, err)
	server := exec.Command(program, "-host", "127.0.0.1", "-port", strconv.Itoa(port))
	server.Env = []string{"LOG_LEVEL=fatal"}
	StartCommand(t, server)

	client := toxiproxy.NewClient(fmt.Sprintf("127.0.0.1:%d", port))
	Eventually(t, "toxiproxy to start", func() bool { _, err := client.Proxies(); return err == nil })
	proxy, err := client.CreateProxy("postgres", "127.0.0.1:0", net.JoinHostPort(direct.Host, fmt.Sprint(direct.Port)))
	check(t, err)
	address, err := url.Parse(db.URL)
	check(t, err)
	address.Host = proxy.Listen
	return &Link{URL: address.String(), Address: proxy.Listen, t: t, proxy: proxy}
}

// Silence drops all that is sent either way, and closes nothing.
func (l *Link) Silence() {
	l.t.Helper()
	for _, direction := range directions {
		_, err := l.proxy.AddToxic(direction, "timeout", direction, 1, toxiproxy.Attributes{"timeout": 0})
		check(l.t, err)
	}
}

// Unsilence lets data through again, and still closes nothing. What was dropped never arrives,
// as when a firewall has forgotten a connection.
func (l *Link) Unsilence() {
	l.t.Helper()
	for _, direction := range directions {
		_, err := l.proxy.UpdateToxic(direction, 0, nil)
		check(l.t, err)
	}
}

// Cut closes every connection, and refuses new ones.
func (l *Link) Cut() {
	l.t.Helper()
	check(l.t, l.proxy.Disable())
}

// Mend closes any connection that is left, and makes the path as good as new.
func (l *Link) Mend() {
	l.t.Helper()
	l.Cut()
	toxics, err := l.proxy.Toxics()
	check(l.t, err)
	for _, toxic := range toxics {
		check(l.t, l.proxy.RemoveToxic(toxic.Name))
	}
	check(l.t, l.proxy.Enable())
}
