# Redis and one daemon, with no broker. docs/guides/containers.md says how to start it.
name: session-watchdog

services:
  redis:
    image: redis:7.4
    user: redis
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --dir
      - /data
      - --maxmemory
      - 384mb
      - --requirepass
      - ${REDIS_PASSWORD:?Set it in deploy/.env, to the output of `openssl rand -hex 24`}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  watchdog:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: serve ${SESSION_WATCHDOG_NOTIFY_URLS:+--notify}
    environment:
      SESSION_WATCHDOG_REDIS_URL: redis://:${REDIS_PASSWORD}@redis:6379
      SESSION_WATCHDOG_MQTT_URL: ${SESSION_WATCHDOG_MQTT_URL:-none}
      SESSION_WATCHDOG_HTTP_TOKEN: ${SESSION_WATCHDOG_HTTP_TOKEN:?Set it in deploy/.env, to the output of `openssl rand -hex 24`}
      SESSION_WATCHDOG_HTTP_READ_TOKEN: ${SESSION_WATCHDOG_HTTP_READ_TOKEN:-}
      SESSION_WATCHDOG_NOTIFY_URLS: ${SESSION_WATCHDOG_NOTIFY_URLS:-}
      SESSION_WATCHDOG_DASHBOARD_URL: ${SESSION_WATCHDOG_DASHBOARD_URL:-http://127.0.0.1:7379}
    depends_on:
      redis: {condition: service_healthy}
    ports: ["127.0.0.1:7379:7379"]
    volumes: ["state:/var/lib/session-watchdog"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  redis:
  state:
