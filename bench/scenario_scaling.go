package main

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// slowPosts is about three seconds of work for one daemon, all of it waiting for the endpoint.
var slowPosts = backlog{work: webhook, tasks: 6000, endpoint: 100 * time.Millisecond}

var scaling = section{"scaling", "More daemons and databases, all on the one machine", []scenario{
	spreading("scale-cancel", "Cancel 200,000 orders", func(int) backlog { return normal }),
	spreading("scale-webhook", "Webhooks, 100 ms endpoint", func(daemons int) backlog {
		b := slowPosts
		b.tasks *= daemons
		return b
	}),
}}

// spreading sets several daemons, and two databases, beside one daemon. sized returns the backlog
// for so many daemons on one database.
func spreading(name, title string, sized func(daemons int) backlog) scenario {
	const one, sharded = "1 daemon", "2 databases"
	s := scenario{name: name, series: []series{{one, pgdue, sized(1).measure}}}
	for _, daemons := range []int{2, 4, 8} {
		b, label := sized(daemons), fmt.Sprintf("%d daemons", daemons)
		b.daemons, b.together = daemons, true
		s.series = append(s.series, series{label, pgdue, b.measure})
		s = s.and(row{title: title + ", " + label, metric: rate, of: label, against: []string{one}})
	}
	s.series = append(s.series, series{sharded, pgdue, sized(1).onShards(2)})
	return s.and(row{title: title + ", in each of 2 databases with a daemon each", metric: rate, of: sharded, against: []string{one}})
}

// onShards drains a copy of the backlog in each of some databases at once. The rate is that of
// all together, from the first start to the last end.
func (b backlog) onShards(count int) func(*trial) {
	return func(t *trial) {
		var drains []*drain
		for range count {
			drains = append(drains, b.load(t.branch()))
		}
		var running sync.WaitGroup
		for _, d := range drains {
			running.Go(d.run)
		}
		running.Wait()
		t.check(t.ctx.Err())

		var times []time.Time
		for _, d := range drains {
			d.verify()
			times = append(times, d.watch.began, d.watch.ended)
		}
		slices.SortFunc(times, time.Time.Compare)
		t.recordRate(rate, count*drains[0].tasks, times[len(times)-1].Sub(times[0]))
	}
}
