package handlers_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/pgdue/pgdue/handlers"
	"github.com/pgdue/pgdue/scheduler"
)

// A function reads the task's data, and answers through its error. Opening it as the scheduler
// would is a way to test it without a database.
func ExampleActions_Register() {
	actions, err := handlers.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	actions.Register("grant_points", func(_ context.Context, d *scheduler.Delivery) (any, error) {
		var order struct{ Total int }
		if err := json.Unmarshal(d.Data, &order); err != nil {
			return nil, scheduler.Dead(err)
		}
		if order.Total < 10 {
			return nil, scheduler.Skip("the order is too small")
		}
		return map[string]int{"points": order.Total / 10}, nil
	})

	action, err := actions.Open(scheduler.Handler{GoFunc: "grant_points"})
	if err != nil {
		log.Fatal(err)
	}
	defer action.Close()
	for _, data := range []string{`{"total": 120}`, `{"total": 5}`, `{"total": "many"}`} {
		result, err := action.Deliver(context.Background(), &scheduler.Delivery{Data: json.RawMessage(data)})
		answer, _ := scheduler.AnswerOf(err)
		fmt.Printf("%s [%s]\n", answer, result)
	}
	// Output:
	// done [{"points":12}]
	// skipped []
	// dead []
}

// A handler that this process cannot run is refused with the remedy.
func ExampleActions_Open() {
	actions, err := handlers.New([]string{"PGDUE_SECRET_CHAT=token"})
	if err != nil {
		log.Fatal(err)
	}
	_, err = actions.Open(scheduler.Handler{URL: "https://shop.example.com/hooks", Secret: "SHOP"})
	fmt.Println(err)
	// Output: secret "SHOP": PGDUE_SECRET_SHOP is not set; set it in the daemon's environment
}
