package main

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"

	"github.com/pgdue/pgdue/bench/job"
)

var (
	daemonCPU  = metric{"daemon CPU", "%"}
	serverCPU  = metric{"server CPU", "%"}
	machineCPU = metric{"machine CPU", "%"}
	statements = metric{"statements", " a second"}
	resident   = metric{"memory", " MB"}
	tableSize  = metric{"task table", " MB"}
	minutes    = metric{"length", " min"}
)

// firstHalf is what the soak compares a metric with.
func firstHalf(m metric) metric { return metric{m.name + " in the first half", m.unit} }

var resources = section{"resources", "Resources", []scenario{
	{
		name:   "idle",
		series: []series{{pgdue.name, pgdue, idle}},
		rows: []row{
			{title: "Idle with 1,000 handlers: the daemon's share of a core", metric: daemonCPU, goal: atMost(1)},
			{title: "Its connections' share of a core, in Postgres", metric: serverCPU},
			{title: "Its statements", metric: statements, goal: atMost(30)},
			{title: "Its memory", metric: resident, goal: atMost(40)},
		},
	},
	{
		name: "memory",
		series: []series{
			{pgdue.name, pgdue, backlog{work: webhook, tasks: 100_000}.measure},
			{"large", pgdue, backlog{
				work: webhook, tasks: 600, endpoint: 500 * time.Millisecond,
				payload: `jsonb_build_object('text', repeat('x', 1048000))`,
			}.measure},
		},
		rows: []row{
			{title: "Memory under a backlog of webhooks", metric: memory, goal: atMost(150)},
			{title: "The same with 1 MiB payloads and a 500 ms endpoint", metric: memory, of: "large", goal: atMost(600)},
		},
	},
	{
		name: "soak", soak: true,
		series: []series{{pgdue.name, pgdue, soak}},
		rows: []row{
			{title: "Soak at 2,000 tasks a second, in and out: its length", metric: minutes, goal: atLeast(10)},
			{title: "Lateness p99 in its second half", metric: p99, before: firstHalf(p99), goal: within(10)},
			{title: "Most memory in its second half", metric: resident, before: firstHalf(resident), goal: times(0.8)},
			{title: "Largest task table in its second half, with indexes", metric: tableSize, before: firstHalf(tableSize), goal: times(0.8)},
			{title: "Share of the machine, with Postgres and the producer", metric: machineCPU, goal: atMost(40)},
		},
	},
}}

func idle(t *trial) {
	t.open(shop + idleHandlers(t))
	p := t.proxy(0)
	daemon := t.start(job.Job{DatabaseURL: p.url + "&application_name=idle"})
	t.waitFor(func() bool { return t.count(`SELECT count(*) FROM due.status WHERE last_seen IS NULL`) == 0 })
	t.sleep(t.scaledTime(2 * time.Second))

	rows, err := t.db.Query(t.ctx, `SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'idle'`)
	t.check(err)
	backends, err := pgx.CollectRows(rows, pgx.RowTo[int])
	t.check(err)
	used := func() (ours, server, sent float64) {
		for _, pid := range backends {
			server += t.process(pid).cpuSeconds()
		}
		return daemon.cpuSeconds(), server, float64(p.statements.Load())
	}
	ours0, server0, sent0 := used()
	seconds := timed(func() { t.sleep(t.scaledTime(5 * time.Second)) }).Seconds()
	ours1, server1, sent1 := used()
	t.record(daemonCPU, 100*(ours1-ours0)/seconds)
	t.record(serverCPU, 100*(server1-server0)/seconds)
	t.record(statements, (sent1-sent0)/seconds)
	now, _ := daemon.megabytes()
	t.record(resident, now)
}

// soak commits 20 tasks every 10 ms, each due a second later.
func soak(t *trial) {
	const gap, perCommit = 500 * time.Microsecond, 20
	t.open(streamFixture(pgdue))
	length := max(t.lab.soak, 2*time.Second)
	s := t.stream(stamp, job.Default, int(length/gap)/perCommit*perCommit, length)
	origin := time.Now().Add(time.Second).Truncate(time.Microsecond)
	due := func(key int) time.Time { return origin.Add(time.Duration(key) * gap) }

	var megabytes, sizes samples
	busy0, all0 := t.machineTime()
	for sent := 0; sent < s.count; sent += perCommit {
		t.sleep(time.Until(due(sent)) - time.Second)
		t.exec(s.insert(), sent+1, sent+perCommit, origin, gap)
		if sent%2000 == 0 {
			now, _ := s.worker.megabytes()
			megabytes = append(megabytes, now)
			sizes = append(sizes, float64(t.count(`SELECT pg_total_relation_size('due.tasks')`))/1e6)
		}
	}
	busy1, all1 := t.machineTime()
	t.record(machineCPU, 100*(busy1-busy0)/(all1-all0))
	t.record(minutes, length.Minutes())

	halves := func(m metric, all samples, summary func(samples) float64) {
		t.record(firstHalf(m), summary(all[:len(all)/2]))
		t.record(m, summary(all[len(all)/2:]))
	}
	halves(p99, s.lateness(due), func(late samples) float64 { return late.percentile(99) })
	halves(resident, megabytes, slices.Max)
	halves(tableSize, sizes, slices.Max)
}

// machineTime returns the seconds that all cores have spent working, and in all.
func (t *trial) machineTime() (busy, all float64) {
	proc, err := procfs.NewDefaultFS()
	t.check(err)
	stat, err := proc.Stat()
	t.check(err)
	cpu := stat.CPUTotal
	busy = cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ
	return busy, busy + cpu.Idle + cpu.Iowait + cpu.Steal
}
