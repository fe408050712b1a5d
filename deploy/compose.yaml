# A fleet on one machine. docs/how-to/deploying.md says how to start it.
name: roundsman

x-fleet: &fleet
  image: ${IMAGE:-roundsman}
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis: {condition: service_healthy}

x-settings: &settings
  ROUNDSMAN_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379/0
  ROUNDSMAN_SECRET_KEY: ${ROUNDSMAN_SECRET_KEY:?set it in deploy/.env}

services:
  redis:
    image: redis:7
    restart: unless-stopped
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?set it in deploy/.env}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
      - --save
      - ""
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in deploy/.env}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      start_period: 5m

  dispatcher:
    <<: *fleet
    command: [dispatcher, --host, 0.0.0.0, --port, "8484"]
    environment:
      <<: *settings
      ROUNDSMAN_ARCHIVE_URL: ${ROUNDSMAN_ARCHIVE_URL:-/var/lib/roundsman/archive}
    ports: ["127.0.0.1:8484:8484"]
    volumes: ["archive:/var/lib/roundsman/archive"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8484/healthz')"]
      interval: 10s

  worker:
    <<: *fleet
    command: [worker, "${APP:-roundsman_kit.northstar.agent}", --health-port, "8485"]
    environment:
      <<: *settings
      ROUNDSMAN_DRAIN_S: "60"
    env_file: [{path: worker.env, required: false}]  # providers' keys, and your tools' own
    stop_grace_period: 75s  # longer than the drain
    deploy: {replicas: 2}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8485/healthz')"]
      interval: 10s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/roundsman/compose.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/roundsman:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/roundsman.json:/etc/grafana/dashboards/roundsman.json:ro
      - grafana:/var/lib/grafana

volumes:
  redis:
  archive:
  prometheus:
  grafana:
