package main

import "strconv"

const (
	// usualConcurrency is a handler's default, and allWorkers a daemon's.
	usualConcurrency, allWorkers = 32, 256

	lifted, bareClient, bareLifted = "lifted", "bare client", "bare client, 256"

	// idPrefix makes a bare client's message ids as long as the daemon's.
	idPrefix = "msg_0123456789ab_0123456789_"
)

var (
	noopWide = work{handler: noopGo.handler.with(handler{"concurrency": strconv.Itoa(allWorkers)})}
	noops    = backlog{work: noopGo, tasks: 100_000}
)

var actions = section{"actions", "Go functions, email and AMQP", []scenario{
	{
		name: "go-func",
		series: []series{
			{pgdue.name, embedded, noops.measure},
			{lifted, embedded, backlog{work: noopWide, tasks: noops.tasks}.measure},
			{river.name, river, noops.measure},
			{graphile.name, graphile, noops.measure},
		},
		rows: []row{
			{title: "No-op functions, against River", metric: rate, against: []string{river.name}, goal: times(2)},
			{title: "Against Graphile Worker, which keeps no history", metric: rate, against: []string{graphile.name}, goal: times(1)},
			{title: "The same with `concurrency` 256", metric: rate, of: lifted, against: []string{river.name, graphile.name}},
		},
	},
	{
		name:   "email",
		series: []series{{pgdue.name, pgdue, emailByDaemon}, {bareClient, bare, emailByLibrary}},
		rows:   []row{{title: "Email, 32 at once", metric: rate, against: []string{bareClient}, goal: times(0.7)}},
	},
	{
		name: "amqp",
		series: []series{
			{pgdue.name, pgdue, publishByDaemon(usualConcurrency)},
			{bareClient, bare, publishByLibrary(usualConcurrency)},
			{lifted, pgdue, publishByDaemon(allWorkers)},
			{bareLifted, bare, publishByLibrary(allWorkers)},
		},
		rows: []row{
			{title: "AMQP, 32 at once", metric: rate, against: []string{bareClient}, goal: times(0.7)},
			{title: "AMQP with `concurrency` 256", metric: rate, of: lifted, against: []string{bareLifted}, goal: times(0.7)},
		},
	},
}}
