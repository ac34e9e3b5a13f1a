// @ts-check
const { Client } = require("pg");

/** @param {number} id */
async function placeOrder(id) {
  const client = new Client({ connectionString: process.env.DATABASE_URL });
  await client.connect();
  try {
    await client.query("BEGIN");
    await client.query("INSERT INTO orders (id) VALUES ($1)", [id]);
    await client.query(
      `INSERT INTO due.tasks (handler, key, run_at, payload)
       VALUES ('cancel_unpaid', $1, now() + interval '30 minutes', $2)`,
      [id, JSON.stringify({ via: "node" })],
    );
    await client.query("COMMIT");
  } finally {
    await client.end();
  }
}

placeOrder(42);
