require "json"
require "pg"

id = 42
PG.connect(ENV.fetch("DATABASE_URL")) do |conn|
  conn.transaction do
    conn.exec_params("INSERT INTO orders (id) VALUES ($1)", [id])
    conn.exec_params(<<~SQL, [id, { via: "ruby" }.to_json])
      INSERT INTO due.tasks (handler, key, run_at, payload)
      VALUES ('cancel_unpaid', $1, now() + interval '30 minutes', $2)
    SQL
  end
end
