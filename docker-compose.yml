# docker compose up -d, and then: OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 opentelemetry-instrument python train.py
# docs/backends.md describes it. Nothing here asks for a login, so every port is for this machine alone.
name: otel-framework

# The checks give BusyBox's wget "-Y off", because it ignores no_proxy.
x-health: &health
  interval: 5s
  timeout: 3s
  retries: 12

services:
  # The Collector and Jaeger run as user 10001, and the Collector's image has nothing to make a health check with.
  prepare:
    image: busybox:1.37.0-musl
    command: [sh, -c, "chown 10001 /collector /jaeger && cp -f /bin/busybox /probe/wget"]
    volumes: [collector:/collector, jaeger:/jaeger, probe:/probe]

  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/otel-framework/collector.yaml]
    restart: unless-stopped
    mem_limit: 1g
    depends_on:
      prepare: { condition: service_completed_successfully }
    volumes:
      - ./collector-config:/etc/otel-framework:ro
      - collector:/var/lib/otelcol
      - probe:/probe:ro
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    healthcheck:
      <<: *health
      test: [CMD, /probe/wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:13133/"]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config=/etc/otel-framework/jaeger.yaml]
    restart: unless-stopped
    depends_on:
      prepare: { condition: service_completed_successfully }
    volumes:
      - ./collector-config:/etc/otel-framework:ro
      - jaeger:/var/lib/jaeger
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:16686/api/services"]

  prometheus:
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/otel-framework/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.enable-otlp-receiver
      - --enable-feature=exemplar-storage
    restart: unless-stopped
    volumes:
      - ./collector-config:/etc/otel-framework:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.3.0
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/training.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./collector-config/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./collector-config/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  # Only for: docker compose run --rm load-runs
  load-runs:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/otel-framework/load-runs.yaml]
    profiles: [load]
    user: "0" # whatever umask the runs were written with
    depends_on:
      collector: { condition: service_healthy }
    volumes:
      - ./collector-config:/etc/otel-framework:ro
      - { type: bind, source: "${RUNS:-./otel-runs}", target: /runs, read_only: true, bind: { create_host_path: false } }
      - collector:/var/lib/otelcol

volumes: { collector: {}, jaeger: {}, prometheus: {}, grafana: {}, probe: {} }
