# pgdue with a Postgres to try it on:
#
#   docker compose up --build --wait
#   docker compose exec postgres psql -U shop
services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-shop}
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shop]
      interval: 2s
      retries: 30

  pgdue:
    build: .
    environment:
      DATABASE_URL: postgres://shop@postgres/shop
      PGPASSWORD: ${POSTGRES_PASSWORD:-shop}
      PGDUE_ADMIN_TOKEN: ${PGDUE_ADMIN_TOKEN:-}
      PGDUE_SECRET_SHOP: ${PGDUE_SECRET_SHOP:-}
    ports:
      - 127.0.0.1:${PGDUE_PORT:-8080}:8080
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 30s # above PGDUE_SHUTDOWN_TIMEOUT
    read_only: true
    cap_drop: [ALL]

volumes:
  postgres:
