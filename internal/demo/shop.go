package demo

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

//go:embed shop.sql
var tables string

// These two are shown to the viewer: they are all that the shop has to do with pgdue.
const (
	defineHandlers = `
INSERT INTO due.handlers (name, kind, target, when_status, url, secret, backoff)
VALUES ('remind_unpaid', 'remind', 'orders', '{unpaid}', $1, 'SHOP', '1 second');

INSERT INTO due.handlers (name, kind, target, when_status, set_status, call)
VALUES ('cancel_unpaid', 'cancel', 'orders', '{unpaid}', 'cancelled', 'release_stock');
`
	defineTimers = `
INSERT INTO due.timers (handler, delay)
VALUES ('remind_unpaid', '2 seconds'), ('cancel_unpaid', '5 seconds');
`
)

const orderEvery = 1500 * time.Millisecond

// shop is the application. One goroutine uses it at a time.
type shop struct {
	conn   *pgx.Conn
	out    io.Writer
	opened time.Time
	orders int64
}

func (s *shop) open(ctx context.Context, gatewayURL string) error {
	handlers := strings.Replace(defineHandlers, "$1", "'"+gatewayURL+"'", 1)
	if _, err := s.conn.Exec(ctx, tables+handlers+defineTimers); err != nil {
		return err
	}
	indent := strings.NewReplacer("\n", "\n    ").Replace
	fmt.Fprintf(s.out, "\nA shop has told pgdue how to remind and how to cancel:\n%s\n", indent(handlers))
	fmt.Fprintf(s.out, "And when. From here on the shop writes only its own tables:\n%s\n", indent(defineTimers))
	s.opened = time.Now()
	return nil
}

// trade takes orders until ctx ends.
func (s *shop) trade(ctx context.Context, gateway *gateway) error {
	steady := context.WithoutCancel(ctx)
	for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
		if err := s.step(steady, gateway); err != nil {
			return err
		}
		if time.Since(s.opened) >= time.Duration(s.orders)*orderEvery {
			if err := s.checkout(steady); err != nil {
				return err
			}
		}
	}
	return nil
}

// step tells what pgdue has done since the last step, and lets the customers react.
func (s *shop) step(ctx context.Context, gateway *gateway) error {
	for _, r := range gateway.take() {
		if r.refused {
			s.tell(r.Order, "retrying", "the SMS gateway answered 503; pgdue will try again")
			continue
		}
		s.tell(r.Order, "reminded", "signed webhook received, on attempt %d", r.Attempt)
		if err := s.payIf(ctx, r.Order, whenReminded); err != nil {
			return err
		}
	}
	return s.tellHistory(ctx)
}

func (s *shop) tellHistory(ctx context.Context) error {
	rows, _ := s.conn.Query(ctx, `
		WITH news AS (INSERT INTO narrated SELECT id FROM due.history ON CONFLICT DO NOTHING RETURNING task_id)
		SELECT o.id, h.handler, h.outcome::text, coalesce(h.detail, ''), o.product, coalesce(h.result::text, '')
		FROM news JOIN due.history h ON h.id = task_id JOIN orders o ON o.id::text = h.key
		ORDER BY h.finished_at`)
	finished, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		Order                                     int64
		Handler, Outcome, Detail, Product, Result string
	}])
	if err != nil {
		return err
	}
	for _, task := range finished {
		switch {
		case task.Outcome != "done":
			s.tell(task.Order, task.Outcome, "%s: %s", task.Handler, task.Detail)
		case task.Handler == "cancel_unpaid":
			s.tell(task.Order, "cancelled", "still unpaid; %s x %s back in stock", task.Result, task.Product)
			if err := s.payIf(ctx, task.Order, tooLate); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *shop) checkout(ctx context.Context) error {
	s.orders++
	id := s.orders
	buyer, quantity := customerOf(id), 1+id%3
	const restock = `UPDATE products SET delivered = delivered + 100, stock = stock + 100 WHERE stock < $1`
	if _, err := s.conn.Exec(ctx, restock, quantity); err != nil {
		return err
	}
	var product string
	err := s.conn.QueryRow(ctx, `
		WITH reserved AS (
			UPDATE products SET stock = stock - $3
			WHERE name = (SELECT name FROM products ORDER BY stock DESC, name LIMIT 1)
			RETURNING name)
		INSERT INTO orders (id, customer, product, quantity) SELECT $1, $2, name, $3 FROM reserved
		RETURNING product`, id, buyer.name, quantity).Scan(&product)
	if err != nil {
		return err
	}
	s.tell(id, "placed", "%s reserves %d x %s", buyer.name, quantity, product)
	return s.payIf(ctx, id, atOnce)
}

// payIf pays for the order if now is when its customer pays.
func (s *shop) payIf(ctx context.Context, order int64, now moment) error {
	buyer := customerOf(order)
	if buyer.pays != now {
		return nil
	}
	paid, err := s.conn.Exec(ctx, `UPDATE orders SET status = 'paid' WHERE id = $1 AND status = 'unpaid'`, order)
	switch {
	case err != nil:
		return err
	case paid.RowsAffected() == 0:
		s.tell(order, "too late", "%s pays, but the UPDATE finds no unpaid order: refund", buyer.name)
	default:
		s.tell(order, "paid", "%s pays %s", buyer.name, now)
	}
	return nil
}

func (s *shop) tell(order int64, event, format string, args ...any) {
	fmt.Fprintf(s.out, "%5.1fs  order %-3d %-10s %s\n", time.Since(s.opened).Seconds(), order, event, fmt.Sprintf(format, args...))
}
