# Put SECRET_KEY, POSTGRES_PASSWORD and your provider's key in .env. See docs/deployment.md.
x-app: &app
  build: .
  env_file:
    - path: .env
      required: false
  environment:
    SECRET_KEY: ${SECRET_KEY:?Set SECRET_KEY in .env}
    DATABASE_URL: postgresql://agents:${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}@postgres/agents
    REDIS_URL: redis://redis:6379/0
  volumes:
    - data:/data
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  migrate:
    <<: *app
    command: python manage.py migrate
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  web:
    <<: *app
    command: uvicorn agentsite.asgi:application --host 0.0.0.0 --port 8000 --timeout-graceful-shutdown 5
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s

  worker:
    <<: *app
    command: celery -A agentsite worker
    # Time to finish the step in hand and give the runs back.
    stop_grace_period: 2m
    healthcheck:
      test: [CMD-SHELL, 'celery -A agentsite inspect ping --timeout 10 --destination "celery@$$(hostname)"']
      interval: 1m
      timeout: 30s

  postgres:
    image: postgres:17
    # Enough for the web process and five workers whose tools all use the database.
    command: postgres -c max_connections=300
    environment:
      POSTGRES_USER: agents
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, agents]
      interval: 5s

  # No volume: it holds only wake-ups, which the workers send again.
  redis:
    image: redis:7
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  data:
  postgres:
