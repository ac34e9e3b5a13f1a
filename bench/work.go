package main

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"
)

//go:embed shop.sql
var shopSQL string

// A keyType is a type of order id, and the SQL that makes one from the number n.
type keyType struct{ name, fromN string }

var (
	bigintKeys = keyType{"bigint", "n"}
	uuidKeys   = keyType{"uuid", "md5(n::text)::uuid"}
	textKeys   = keyType{"text", "'ORD-2027-' || lpad(n::text, 10, '0')"}
)

func (k keyType) apply(sql string) string { return strings.ReplaceAll(sql, "KEY_TYPE", k.name) }

// shop is the application's schema with its usual keys.
var shop = bigintKeys.apply(shopSQL)

// A handler is columns of due.handlers, and their values.
type handler map[string]string

func (h handler) with(more handler) handler {
	all := maps.Clone(h)
	maps.Copy(all, more)
	return all
}

// define returns the statement that makes the handler under each name of a one-column query.
func (h handler) define(names string) string {
	columns := slices.Sorted(maps.Keys(h))
	var values []string
	for _, column := range columns {
		values = append(values, "'"+h[column]+"'")
	}
	return fmt.Sprintf("INSERT INTO due.handlers (name, %s) SELECT name, %s FROM (%s) names (name);\n",
		strings.Join(columns, ", "), strings.Join(values, ", "), names)
}

func (h handler) named(name string) string { return h.define("SELECT '" + name + "'") }

// numbered names count handlers: the prefix and a number from 0.
func numbered(prefix string, count int) string {
	return fmt.Sprintf("SELECT '%s' || n FROM generate_series(0, %d) n", prefix, count-1)
}

// A work is what each task does: as a pgdue handler, and as the statements of a [job.Job].
type work struct {
	handler   handler
	one, many string
	// failing makes every tenth task fail.
	failing bool
}

func (w work) cancels() bool { return w.handler["kind"] == "cancel" }
func (w work) posts() bool   { return strings.HasPrefix(w.handler["url"], "http") }

const (
	cancelOne  = `UPDATE orders SET status = 'cancelled' WHERE id = $1::KEY_TYPE AND status = 'unpaid'`
	cancelMany = `UPDATE orders SET status = 'cancelled' WHERE id = ANY ($1::KEY_TYPE[]) AND status = 'unpaid'`
)

var (
	ifUnpaid = handler{"target": "orders", "when_status": "{unpaid}"}
	// retryLater puts a failed task past the end of the run.
	retryLater = handler{"backoff": "1 hour"}

	cancelOrder = work{
		handler: ifUnpaid.with(handler{"kind": "cancel", "set_status": "cancelled"}),
		one:     cancelOne,
		many:    cancelMany,
	}
	returnStock = work{
		handler: cancelOrder.handler.with(handler{"call": "release_stock"}),
		one:     `WITH c AS (` + cancelOne + ` RETURNING id) SELECT release_stock(id) FROM c`,
		// In the order of the products, or two batches would deadlock.
		many: `WITH c AS (` + cancelMany + ` RETURNING id, product_id)
			SELECT NULL AS key, count(release_stock(id)) FROM (SELECT id FROM c ORDER BY product_id) sorted`,
	}
	failingStock = work{
		handler: cancelOrder.handler.with(handler{"call": "release_stock_or_fail"}).with(retryLater),
		one:     `WITH c AS (` + cancelOne + ` RETURNING id) SELECT release_stock_or_fail(id) FROM c`,
		many:    `SELECT key FROM cancel_each($1)`,
		failing: true,
	}

	// The url becomes the receiver's once there is one.
	webhook        = work{handler: handler{"kind": "run", "url": "http://receiver.invalid/", "secret": "BENCH", "concurrency": "10000"}}
	failingWebhook = work{handler: webhook.handler.with(retryLater), failing: true}
	reminder       = work{
		handler: webhook.handler.with(ifUnpaid).with(handler{"kind": "remind"}),
		one:     `SELECT FROM orders WHERE id = $1::KEY_TYPE AND status = 'unpaid'`,
		many:    `SELECT id::text AS key FROM orders WHERE id = ANY ($1::KEY_TYPE[]) AND status = 'unpaid'`,
	}

	noopCall = work{handler: handler{"kind": "run", "call": "noop"}}
	noopGo   = work{handler: handler{"kind": "run", "go_func": "noop"}}
	stamp    = work{
		handler: handler{"kind": "run", "call": "stamp"},
		one:     `SELECT stamp($1)`,
		many:    `SELECT NULL AS key, count(stamp(k)) FROM unnest($1::bigint[]) k`,
	}
)
