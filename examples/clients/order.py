import os

import psycopg
from psycopg.types.json import Jsonb

order_id: int = 42
with psycopg.connect(os.environ["DATABASE_URL"]) as conn:
    with conn.transaction():
        conn.execute("INSERT INTO orders (id) VALUES (%s)", [order_id])
        conn.execute(
            """INSERT INTO due.tasks (handler, key, run_at, payload)
               VALUES ('cancel_unpaid', %s, now() + interval '30 minutes', %s)""",
            [order_id, Jsonb({"via": "python"})],
        )
