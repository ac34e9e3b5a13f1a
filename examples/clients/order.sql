-- psql "$DATABASE_URL" -v id=42 -f order.sql
BEGIN;
INSERT INTO orders (id) VALUES (:'id');
INSERT INTO due.tasks (handler, key, run_at, payload)
VALUES ('cancel_unpaid', :'id', now() + interval '30 minutes', '{"via": "psql"}');
COMMIT;
