package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// browser is a tab of a real Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WindowSize(1440, 1000),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // Chromium has no sandbox for root
	ctx, stop := context.WithTimeout(context.Background(), 5*pgtest.Timeout)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)

	messages, listened := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(listened)
		for m, err := range messages {
			// The page that asks for the token has the status 401.
			if err == nil && m.Source != "recommendation" && !strings.Contains(m.Text, "401") {
				t.Errorf("the browser complains: %s (%s)", m.Text, m.URL)
			}
		}
	}()
	t.Cleanup(func() { stop(); <-listened })
	return browser{t, ctx}
}

// load does the steps, and waits for the page that they lead to.
func (b browser) load(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.ctx, steps...)
	check(b.t, err)
}

func (b browser) click(selector string) {
	b.t.Helper()
	b.load(chromedp.Click(chromedp.CSS(selector)))
}

func (b browser) enter(selector, text string) {
	b.t.Helper()
	b.load(chromedp.SendKeys(chromedp.CSS(selector), text+"\n"))
}

func evaluate[T any](b browser, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	check(b.t, err)
	return value
}

// see waits, without reloading, until the text of an element matches a pattern.
func (b browser) see(selector, pattern string) {
	b.t.Helper()
	var text string
	defer func() {
		if b.t.Failed() {
			b.t.Log("last seen:", text)
		}
	}()
	pgtest.Eventually(b.t, pattern+" in "+selector, func() bool {
		text = evaluate[string](b, fmt.Sprintf(`document.querySelector(%q)?.innerText.replace(/\s+/g, " ") ?? ""`, selector))
		return regexp.MustCompile(pattern).MatchString(text)
	})
}

func TestOperatorReplaysWhatAFailingEndpointKilled(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	var received atomic.Int64
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !mended.Load() {
			http.Error(w, "<b>out of order</b>", http.StatusServiceUnavailable)
			return
		}
		received.Add(1)
	}))
	defer endpoint.Close()
	db := pgtest.New(t)
	db.Exec(`INSERT INTO due.handlers (name, kind, url, secret, max_attempts, backoff) VALUES ('notify', 'run', $1, 'none', 2, '1 ms')`, endpoint.URL)
	s, _ := startDaemon(t, db, "PGDUE_ADMIN_TOKEN="+token)

	b := openBrowser(t)
	b.load(chromedp.Navigate(s.url))
	b.enter("#token", token)
	b.see("#handlers", `notify run active 0 0 0 0`)
	db.Exec(`INSERT INTO due.tasks (handler, key) SELECT 'notify', 'order-' || n FROM generate_series(1, 3) AS n`)
	b.see("#handlers", `notify run active 0 0 0 3`)

	b.click("a.alarm")
	b.see("#groups", `HTTP 503 Service Unavailable: <b>out of order</b> notify 3`)
	mended.Store(true)
	b.click(`#groups td [formaction="replay-dead"]`)
	b.see("h1", `Replay 3 dead tasks\?`)
	db.Want("3", `SELECT count(*) FROM due.history WHERE outcome = 'dead'`)
	b.click(`[name="confirmed"]`)
	b.see("body", `Replayed 3 tasks\..*No dead letters for notify`)

	b.click("main a.name")
	check(t, chromedp.Do(b.ctx, chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, 1, 1)))
	b.see("#recent", `(order-\d done .*){3}`)
	b.enter(`[name="key"]`, "order-2")
	b.see(".timeline", `notify done .*Attempt 1 .*out of order.*Attempt 2 `)
	if received.Load() != 3 {
		t.Errorf("the mended endpoint got %d deliveries, want 3", received.Load())
	}
}

// With SCREENSHOTS set to a folder, this also saves each page there, light and dark.
func TestEveryPageFitsADeskAndAPhone(t *testing.T) {
	t.Parallel()
	full, empty := serve(t, fillShop(t, pgtest.New(t)), nil), serve(t, pgtest.New(t), nil)
	b := openBrowser(t)
	b.load(chromedp.Navigate(empty.url))
	b.inspect("login")
	b.enter("#token", token)
	for _, address := range []string{"", "search?key=42", "tasks", "dead", "timers", "schedules", "subscriptions"} {
		b.load(chromedp.Navigate(empty.url + address))
		b.inspect("empty-" + address)
	}
	for _, address := range shopPages {
		full.Exec(`UPDATE due._daemons SET seen_at = now()`)
		b.load(chromedp.Navigate(full.url + address))
		b.inspect("full-" + address)
	}
	b.load(chromedp.Navigate(full.url + "dead"))
	b.click(`#groups td [formaction="delete-dead"]`)
	b.inspect("confirm")
}

func (b browser) inspect(name string) {
	b.t.Helper()
	for _, width := range []int64{360, 1440} {
		check(b.t, chromedp.Do(b.ctx, chromedp.EmulateViewport(width, 800)))
		if !evaluate[bool](b, `[document.documentElement, ...document.querySelectorAll("main, .card")].every(e => e.scrollWidth <= e.clientWidth)`) {
			b.t.Errorf("%s scrolls sideways at %d pixels", name, width)
		}
		folder := os.Getenv("SCREENSHOTS")
		if folder == "" {
			continue
		}
		for _, scheme := range []string{"dark", "light"} {
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia,
				emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
			check(b.t, err)
			png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			check(b.t, err)
			file := regexp.MustCompile(`\W+`).ReplaceAllString(fmt.Sprint(name, " ", width, " ", scheme), "-") + ".png"
			check(b.t, os.WriteFile(filepath.Join(folder, file), png, 0o600))
		}
	}
}
