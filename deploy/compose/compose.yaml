# One machine: jobs and deployments are processes in the server's container. See docs/helm.md.
name: tunery

services:
  tunery:
    build: {context: ../.., target: cpu}
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: ["/tmp:exec,mode=1777"]
    shm_size: 2gb
    stop_grace_period: 30s
    restart: unless-stopped
    environment:
      TUNERY_SECRET_KEY: ${TUNERY_SECRET_KEY:?run deploy/compose/make-env}
      TUNERY_ADMIN_KEY: ${TUNERY_ADMIN_KEY:?run deploy/compose/make-env}
      TUNERY_DATABASE: postgresql://tunery:${POSTGRES_PASSWORD:?run deploy/compose/make-env}@postgres:5432/tunery
      TUNERY_STORAGE: s3://tunery
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: tunery
      AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?run deploy/compose/make-env}
    ports: ["127.0.0.1:${TUNERY_PORT:-8080}:8080"]
    volumes: ["home:/var/lib/tunery"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8080/readyz')"]
      interval: 10s
      start_period: 2m
    depends_on:
      postgres: {condition: service_healthy}
      minio: {condition: service_healthy}

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: tunery
      POSTGRES_DB: tunery
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/compose/make-env}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # While it sets itself up, it answers only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tunery]
      interval: 5s
      start_period: 1m

  minio:
    # MinIO has stopped making images, so this one gets no fixes. It has no port on the host.
    image: ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z}
    restart: unless-stopped
    # On one drive, a folder is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/tunery && exec minio server /data --address :9000"]
    environment:
      MINIO_ROOT_USER: tunery
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?run deploy/compose/make-env}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
      MINIO_CALLHOME_ENABLE: "off"
    volumes: ["minio:/data"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 5s
      start_period: 1m

  prometheus:
    image: prom/prometheus:v3.15.0
    restart: unless-stopped
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:13.2.4
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/compose/make-env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tunery.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./grafana-datasources.yml:/etc/grafana/provisioning/datasources/tunery.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/tunery.yml:ro
      - ../../monitoring/dashboard.json:/etc/grafana/dashboards/tunery.json:ro
      - grafana:/var/lib/grafana

volumes: {home: {}, postgres: {}, minio: {}, prometheus: {}, grafana: {}}
