package cli

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// busyGarbage is how much garbage a busy daemon lets gather. Its live heap is a few megabytes,
	// so by default it would collect a hundred times a second.
	busyGarbage = 32 << 20
	// A daemon is busy after this many collections that each came within a second of the last.
	busyStreak = 10
)

// paceCollector sets the garbage collector's goal anew after each collection.
func paceCollector(streak int) {
	since := time.Now()
	// With a pointer in it, the allocator keeps it apart from objects that may live on.
	runtime.AddCleanup(new(*byte), func(streak int) {
		if streak++; time.Since(since) > time.Second {
			streak = 0
		}
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		debug.SetGCPercent(gcPercent(streak, live[0].Value.Uint64()))
		paceCollector(streak)
	}, streak)
}

func gcPercent(streak int, liveBytes uint64) int {
	if streak < busyStreak {
		return 100
	}
	// Go reckons with a heap of at least 4 MB.
	return max(100, int(100*busyGarbage/max(liveBytes, 4<<20)))
}
