package cli

import "testing"

func TestOnlyABusyDaemonWithASmallHeapCollectsLessOften(t *testing.T) {
	for _, c := range []struct {
		streak int
		live   uint64
		want   int
	}{{0, 1 << 20, 100}, {busyStreak, 0, 800}, {busyStreak, 8 << 20, 400}, {busyStreak, 250 << 20, 100}} {
		if got := gcPercent(c.streak, c.live); got != c.want {
			t.Errorf("after %d collections with %d bytes live: %d%%, want %d%%", c.streak, c.live, got, c.want)
		}
	}
}
