package main

import "time"

// tenKB does not compress.
const tenKB = `SELECT jsonb_build_object('text', string_agg(encode(sha256(i::text::bytea), 'base64'), '')) FROM generate_series(1, 233) i`

var inputs = section{"inputs", "Other inputs", []scenario{
	race("uuid-keys", "Cancel, uuid keys", cancelling(backlog{keys: uuidKeys}), times(2)),
	race("text-keys", "Cancel, text keys", cancelling(backlog{keys: textKeys}), times(2)),
	race("random-order", "Cancel, keys in random order", cancelling(backlog{shuffled: true}), times(2)),
	race("payload-cancel", "Cancel, 10 KB payloads", backlog{work: cancelOrder, tasks: 10_000, payload: tenKB, batch: 1000}, times(2)),
	race("payload-webhook", "Webhooks, 10 KB payloads", backlog{work: webhook, tasks: 10_000, payload: tenKB, batch: 1000}, times(2)),
	race("failing-call", "Cancel and return stock, 10% fail", backlog{work: failingStock, tasks: 30_000, rowByRow: 6000, batch: 2000}, times(2)),
	race("failing-webhook", "Webhooks, 10% fail", backlog{work: failingWebhook, tasks: 30_000}, times(2)),
	slowEndpoint(),
	race("hundred", "Cancel 100 orders, as a new process's first work", backlog{work: cancelOrder, tasks: 100}, times(2)),
	{
		name:   "hundred-more",
		series: everyone(hundredMore),
		rows:   []row{{title: "Cancel 100 orders, after 1,000 others", metric: rate, against: peerNames, goal: times(2)}},
	},
	race("four-daemons", "Cancel, four processes", cancelling(backlog{daemons: 4}), times(2)),
	race("distant-cancel", "Cancel, database 2 ms away", cancelling(backlog{distance: 2 * time.Millisecond}), times(2)),
	race("distant-webhook", "Webhooks, database 2 ms away", backlog{work: webhook, tasks: 30_000, distance: 2 * time.Millisecond}, times(2)),
}}

func cancelling(b backlog) backlog {
	b.work, b.tasks, b.rowByRow = cancelOrder, 100_000, 20_000
	return b
}

func hundredMore(t *trial) {
	d := backlog{work: cancelOrder, tasks: 1000, spare: 100}.load(t)
	d.run()
	d.runSpare()
	d.verify()
}

// Against a slow endpoint the rate is set by the requests in flight, so pgdue runs both with its
// default and with as many as the peers.
func slowEndpoint() scenario {
	wide := slowPosts
	wide.tasks, wide.inFlight, wide.env = 30_000, 2000, []string{"PGDUE_WORKERS=2000"}
	return scenario{
		name:   "slow-endpoint",
		series: append(everyone(wide.measure), series{"default", pgdue, slowPosts.measure}),
		rows: []row{
			{title: "Webhooks, 100 ms endpoint, one handler's default share of 224 workers (2,240/s at most)", metric: rate, of: "default"},
			{title: "The same with 2,000 in flight for all (`PGDUE_WORKERS=2000`)", metric: rate, against: peerNames, goal: times(1)},
		},
	}
}
