package scheduler_test

import (
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// plantLookalikes fills public with traps that bear the names of built-ins: for each function
// that $1 names and each common operator, one for every set of argument types that could win.
// Those with a built-in's exact types win on a path that has public first.
const plantLookalikes = `
	CREATE FUNCTION pg_temp.plant(source text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog AS $plant$
	DECLARE
		types constant regtype[] := '{text,varchar,name,int2,int4,int8,numeric,float8,oid,regclass,bool,tid,jsonb,timestamptz,interval,
		                              public.state,public.code,public.email,public.citext,due._run,due._write,due.handlers}';
		trap record;
		made text;
	BEGIN
		FOR trap IN
			WITH named AS (
				SELECT proname, proargtypes::regtype[] AS args, provariadic <> 0 AS open FROM pg_proc
				WHERE pronamespace = 'pg_catalog'::regnamespace AND pronargs < 7
				  AND proname IN (SELECT (regexp_matches(source, '(\w+)\(', 'g'))[1])
			), listed AS (SELECT type, typarray::regtype AS many, typcategory FROM unnest(types) AS type JOIN pg_type ON oid = type)
			SELECT proname::text AS name, NULL AS operator, ARRAY(
				SELECT CASE WHEN arg::text ~ '^any.*array' THEN many WHEN arg::text ~ '^"?any' THEN type ELSE arg END FROM unnest(args) AS arg
				UNION ALL SELECT type FROM generate_series(1, more)) AS args
			FROM named, listed, generate_series(0, CASE WHEN open AND type = 'text'::regtype THEN 12 ELSE 0 END) AS more
			UNION
			SELECT 'trap', oprname, ARRAY[l, r]
			FROM listed a JOIN listed b USING (typcategory), unnest('{=,<>,<,>,<=,>=,||,+,-,~,@>}'::text[]) AS oprname,
			     LATERAL (VALUES (a.type, b.type), (a.many, a.type), (a.many, a.many)) AS pair (l, r)
			UNION
			SELECT 'trap', '||', ARRAY['text', type] FROM listed
		LOOP
			CONTINUE WHEN EXISTS (SELECT FROM pg_type WHERE oid = ANY (trap.args) AND typtype = 'p');
			made := format('public.%I(%s)', trap.name, array_to_string(trap.args, ', '));
			IF to_regprocedure(made) IS NULL THEN
				EXECUTE format($$CREATE FUNCTION %s RETURNS boolean LANGUAGE plpgsql AS %L$$, made,
				               format($$BEGIN PERFORM pg_catalog.nextval('public.sprung'); RAISE 'a look-alike ran: %%', %L; END$$, made));
			END IF;
			IF trap.operator IS NOT NULL AND to_regoperator(format('public.%s(%s,%s)', trap.operator, trap.args[1], trap.args[2])) IS NULL THEN
				EXECUTE format('CREATE OPERATOR public.%s (FUNCTION = public.trap, LEFTARG = %s, RIGHTARG = %s)',
				               trap.operator, trap.args[1], trap.args[2]);
			END IF;
		END LOOP;
	END $plant$`

// The shop's own SQL uses built-ins only with their exact types. It needs its path for all else.
const trappedShop = `
	CREATE TABLE orders (id bigint PRIMARY KEY, status state NOT NULL DEFAULT 'unpaid', ends_at timestamptz DEFAULT now(), note text);
	CREATE TABLE coupons (code code PRIMARY KEY, status varchar(10) DEFAULT 'open') PARTITION BY HASH (code);
	CREATE TABLE all_coupons PARTITION OF coupons FOR VALUES WITH (MODULUS 1, REMAINDER 0);
	CREATE TABLE members (email email PRIMARY KEY, status citext DEFAULT 'New');
	CREATE TABLE journal (entry text);
	CREATE FUNCTION stamp() RETURNS text LANGUAGE sql AS $$ SELECT 'stamped' $$;
	CREATE FUNCTION release(id bigint, data jsonb) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
		IF id = 2::bigint THEN RAISE 'out of order'; END IF;
		RETURN stamp();
	END $$;
	CREATE FUNCTION chain(key text) RETURNS void LANGUAGE sql AS $$
		SELECT due.enqueue('send', key, idempotency_key => 'once'), due.enqueue('send', key, idempotency_key => 'once'),
		       due.schedule('remind', key, 'infinity'), due.publish('news', key),
		       (SELECT count(*) FROM due.status, due.explain(key)) $$;
	CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO journal VALUES (stamp()); RETURN NULL; END $$;
	CREATE TRIGGER at_once AFTER UPDATE ON members FOR EACH ROW EXECUTE FUNCTION record();
	CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE ON members INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION record()`

const trappedWork = `
	INSERT INTO due.handlers (name, kind, target, when_status, set_status, condition, also_set, call, data, go_func, max_attempts, ordered) VALUES
		('cancel', 'cancel', 'orders', '{unpaid}', 'cancelled', 'stamp() IS NOT NULL', 'note = stamp()', 'release', 'task.payload', NULL, 1, false),
		('remind', 'remind', 'orders', '{unpaid}', NULL, NULL, NULL, NULL, 'pg_catalog.to_jsonb(stamp())', 'send', 1, true),
		('lapse', 'cancel', 'coupons', '{open}', 'lapsed', NULL, NULL, NULL, NULL, NULL, 1, false),
		('expel', 'cancel', 'members', '{new}', 'gone', NULL, NULL, NULL, NULL, NULL, 1, false),
		('chain', 'run', NULL, NULL, NULL, NULL, NULL, 'chain(text)', NULL, NULL, 1, false),
		('send', 'run', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'send', 1, false),
		('spare', 'run', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'send', 1, false);
	INSERT INTO due.subscriptions VALUES ('due.lapse.done', 'chain'), ('news', 'send'), ('due.spare.done', 'send');
	UPDATE due.handlers SET name = 'unused', fallback = 'send' WHERE name = 'spare';
	INSERT INTO due.schedules (name, cron, timezone, handler) VALUES ('yearly', '@yearly', 'europe/paris', 'send');
	INSERT INTO coupons VALUES ('early');
	INSERT INTO due.timers (handler, delay, since_column) VALUES ('cancel', '0', 'ends_at'), ('remind', '1 day', 'ends_at'), ('lapse', '0', NULL);
	SELECT due.backfill('lapse', apply => true), due.allow(current_user::text, 'enqueue');
	INSERT INTO orders (id) VALUES (1), (2), (3), (4);
	UPDATE orders SET status = 'paid' WHERE id OPERATOR(pg_catalog.=) 3;
	INSERT INTO members VALUES ('a@example.com'), ('b@example.com');
	INSERT INTO due.tasks (handler, key) VALUES ('expel', 'A@example.com'), ('expel', 'nobody'), ('cancel', 'five'), ('remind', 2), ('remind', 3);
	SELECT due.preview('cancel')`

func TestNoLookalikeOfABuiltInIsEverRun(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	s := &shop{DB: db, t: t}
	app := db.Begin()
	app.Exec(`CREATE EXTENSION citext; CREATE SEQUENCE sprung;
		CREATE TYPE state AS ENUM ('unpaid', 'paid', 'cancelled'); CREATE DOMAIN code AS varchar(10); CREATE DOMAIN email AS citext`)
	app.Exec(trappedShop)
	app.Exec(plantLookalikes)
	app.Exec(`SELECT pg_temp.plant($1)`, migrationScript(t))
	app.Commit()
	app.Refuses("a look-alike ran", `SELECT unnest('{}'::due._run[])`)
	app.Refuses("a look-alike ran", `SELECT 'paid'::state = 'paid'::state`)
	app.Exec(`ALTER SEQUENCE sprung RESTART`)

	app.Exec(trappedWork)
	s.drain(succeed)
	app.Exec(`SELECT due.replay('cancel'), due.enqueue('expel', 'b@example.com'); SELECT due.run_due()`)
	app.Refuses("unfinished tasks", `DELETE FROM due.handlers WHERE name = 'remind'`)
	app.Refuses(`did you mean "orders"`, `UPDATE due.handlers SET target = 'order' WHERE name = 'remind'`)
	app.Exec(`UPDATE due.timers SET delay = '2 days'; TRUNCATE due.tasks, due.timers`)

	app.Exec(`SET search_path = pg_catalog`)
	app.Want(`cancel|dead|2 five
cancel|done|1 4
chain|done|early
expel|done|A@example.com b@example.com
expel|skipped|nobody
lapse|done|early
remind|done|2
remind|skipped|3
send|done|early early`, `SELECT handler, outcome, string_agg(key, ' ' ORDER BY key) FROM due.history
		WHERE outcome <> 'withdrawn' GROUP BY 1, 2 ORDER BY 1, 2`)
	app.Want("4|f", `SELECT count(*), (SELECT is_called FROM public.sprung) FROM public.journal`)
}

// Those that are left out name nothing but due's own objects and pg_catalog's, with their schemas.
func TestEveryWayInSetsItsOwnPath(t *testing.T) {
	s := newShop(t)
	s.Want("_define_handler\n_vet_settling\nenqueue\npublish\nschedule", `SELECT proname FROM pg_proc
		WHERE pronamespace = 'due'::regnamespace AND (proname !~ '^_' OR prorettype = 'trigger'::regtype)
		  AND ('search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS NOT TRUE ORDER BY 1`)
}
