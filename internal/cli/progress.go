package cli

import (
	"fmt"
	"os"
	"sync"
	"time"
)

const progressEvery = 2 * time.Second

func showProgress(doing string) (stop func()) {
	started, ticker, stopped := time.Now(), time.NewTicker(progressEvery), make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for {
			select {
			case <-ticker.C:
				fmt.Fprintf(os.Stderr, "still %s (%s)\n", doing, time.Since(started).Round(time.Second))
			case <-stopped:
				return
			}
		}
	})
	return func() {
		ticker.Stop()
		close(stopped)
		showing.Wait()
	}
}
