package faults

import (
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestOddDefaultsAndNamesakesMisleadNothing(t *testing.T) {
	t.Parallel()
	for name, path := range map[string]string{"empty": `''`, "decoy first": `decoy, public, due`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Empty(t)
			// The test's own connection is open by now, and keeps the usual settings.
			app := db.Begin()
			app.Exec(`
				CREATE SCHEMA decoy;
				CREATE TABLE decoy.orders AS SELECT 1::bigint AS id, 'unpaid' AS status;
				CREATE TABLE decoy.stock AS SELECT 1 AS product, 0 AS returned;
				CREATE TABLE decoy.tasks (); CREATE TABLE decoy.handlers (); CREATE TABLE decoy.history ();
				CREATE TABLE decoy.migrations (); CREATE TABLE decoy.inserted (); CREATE TABLE decoy.deleted ();
				CREATE FUNCTION decoy.release_stock(bigint) RETURNS void LANGUAGE sql AS 'UPDATE decoy.stock SET returned = 1'`)
			for _, setting := range []string{
				"search_path = " + path, "default_transaction_isolation = serializable", "DateStyle = 'SQL, DMY'",
				"IntervalStyle = sql_standard", "standard_conforming_strings = off", "client_encoding = LATIN1",
			} {
				app.Exec("ALTER DATABASE " + db.Name + " SET " + setting)
			}
			app.Commit()
			receiver := pgtest.NewReceiver(t, nil)
			db.Daemon(receiver.Secret).WaitForLog(`"ready"`)

			app.Exec(shopSchema)
			app.Exec(`INSERT INTO due.handlers (name, kind, url, secret, data)
			          VALUES ('notify', 'run', $1, 'SHOP', '(SELECT to_jsonb(returned) FROM stock WHERE product = 1)')`, receiver.URL)
			app.Exec(`INSERT INTO due.subscriptions (topic, handler) VALUES ('due.cancel.done', 'notify');
			          INSERT INTO due.timers (handler) VALUES ('cancel');
			          SET search_path = ` + path + `;
			          INSERT INTO public.orders (id) VALUES (1);
			          RESET search_path`)

			app.WaitFor("cancel|done|1\nnotify|done|1", outcomes)
			app.Want("cancelled|1", `SELECT status, returned FROM public.orders JOIN public.stock ON product = id`)
			app.Want("unpaid|0", `SELECT status, returned FROM decoy.orders, decoy.stock`)
			if data := string(receiver.Log()[0].Data); data != "1" {
				t.Errorf("the webhook's data is %s, want 1", data)
			}
		})
	}
}
