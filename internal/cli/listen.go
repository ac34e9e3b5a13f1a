package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// listen serves HTTP until stop is called.
func listen(address string, handler http.Handler, log *slog.Logger) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; set PGDUE_LISTEN to another address, such as :8081, or to off", err)
	}
	log.Info("listening", "address", listener.Addr().String())
	server := newServer(handler, log)
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the HTTP port has closed", "error", err)
		}
	})
	return func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}

// readTimeout bounds a request's headers and body together. An answer has no limit, since a
// replay may take minutes.
const readTimeout = 10 * time.Second

func newServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:     handler,
		ReadTimeout: readTimeout,
		IdleTimeout: 2 * time.Minute,
		ErrorLog:    slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}
