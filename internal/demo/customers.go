package demo

// moment is when a customer pays.
type moment string

const (
	atOnce       moment = "at once"
	whenReminded moment = "after the reminder"
	tooLate      moment = "after the deadline"
	never        moment = "never"
)

type customer struct {
	name string
	pays moment
	// flaky makes the gateway refuse the first attempt at each reminder.
	flaky bool
}

// The made-up customers take turns to order.
var customers = []customer{
	{name: "Ana", pays: tooLate},
	{name: "Bo", pays: whenReminded},
	{name: "Cy", pays: atOnce},
	{name: "Di", pays: never, flaky: true},
	{name: "Eli", pays: whenReminded},
}

func customerOf(order int64) customer {
	return customers[uint64(order-1)%uint64(len(customers))]
}
