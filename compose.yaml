# PostgreSQL, Temporal, the server and two workers. See docs/guides/containers.md.
x-retinue: &retinue
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 35s # longer than --drain
  env_file:
    - path: .env # the provider's key
      required: false
  environment:
    RETINUE_DB: postgresql://retinue@postgres/retinue
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    RETINUE_MODEL: ${RETINUE_MODEL:?Set RETINUE_MODEL in .env, such as anthropic:claude-sonnet-4-5}
    RETINUE_TOKENS: ${RETINUE_TOKENS:?Set RETINUE_TOKENS in .env, as USER:TOKEN}
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_healthy}

services:
  server:
    <<: *retinue
    command: serve desk.py:desk --host 0.0.0.0 --temporal temporal:7233 --log-format json
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/ready')"]
      interval: 10s

  worker:
    <<: *retinue
    command: worker desk.py:desk --temporal temporal:7233 --log-format json
    deploy: {replicas: 2}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: retinue
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, retinue]
      interval: 2s
      retries: 30

  # The development server, which keeps nothing. The runs are in PostgreSQL, and are queued again if it restarts.
  temporal:
    image: temporalio/temporal
    restart: unless-stopped
    command: server start-dev --ip 0.0.0.0 --headless
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 2s
      retries: 30

volumes:
  postgres:
