package main

var (
	// normal is the backlog that the others vary.
	normal   = backlog{work: cancelOrder, tasks: 200_000}
	stock    = backlog{work: returnStock, tasks: 100_000, rowByRow: 20_000, batch: 2000}
	hotStock = backlog{work: returnStock, tasks: 100_000, rowByRow: 5000, batch: 500, products: 1}
	posts    = backlog{work: webhook, tasks: 50_000}
)

var backlogs = section{"backlogs", "Draining a backlog", []scenario{
	race("cancel", "Cancel 200,000 orders, 30% paid", normal, times(2)).charted(),
	race("stock", "Cancel and return stock, 1,000 products", stock, times(2)).charted(),
	race("hot-stock", "Cancel and return stock, one hot product", hotStock, times(2)).charted(),
	race("webhook", "Signed webhooks, `run`", posts, times(2)).charted(),
	race("remind", "Signed webhooks, `remind`, 30% paid", backlog{work: reminder, tasks: 50_000, rowByRow: 20_000}, times(2)).charted(),
}}
