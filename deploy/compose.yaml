# This file runs PostgreSQL, Redis, the web process and a worker. docs/operations.md shows how to start them.
name: webhooks-admin

x-app: &app
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  # You can put any setting in .env. The `required` option needs Compose 2.24 or later.
  env_file:
    - {path: .env, required: false}
  environment:
    WEBHOOKS_DATABASE_URL: ${WEBHOOKS_DATABASE_URL:-postgresql://webhooks@postgres/webhooks}
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    WEBHOOKS_QUEUE_URL: ${WEBHOOKS_QUEUE_URL:-redis://redis:6379/0}
    WEBHOOKS_SECRET_KEY: ${WEBHOOKS_SECRET_KEY:?set it in .env}
    WEBHOOKS_PUBLIC_URL: ${WEBHOOKS_PUBLIC_URL:-}
    WEBHOOKS_TRUSTED_PROXIES: ${WEBHOOKS_TRUSTED_PROXIES:-}
    WEBHOOKS_LOG_FORMAT: ${WEBHOOKS_LOG_FORMAT:-json}
  init: true
  restart: unless-stopped
  # A stopping worker needs time to finish and record its open requests. Keep this value at least 20 s above
  # the larger of max_endpoint_timeout and total_timeout.
  stop_grace_period: 95s
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_started

services:
  migrate:
    <<: *app
    command: webhooks-admin migrate
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  web:
    <<: *app
    command: webhooks-admin serve --listen 0.0.0.0:6543
    ports:
      - 127.0.0.1:6543:6543
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6543/readyz')"]

  worker:
    <<: *app
    command: huey_consumer webhooks_admin.worker.huey

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: webhooks
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # The check connects over TCP, because PostgreSQL accepts TCP connections only once its first-time setup is done.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=webhooks]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:7
    # Redis saves nothing to disk, because workers can find all unfinished work in the database.
    command: [redis-server, --save, ""]
    restart: unless-stopped

volumes:
  database:
