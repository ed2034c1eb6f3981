# OTLP in; traces to Jaeger, metrics to Prometheus, and log events to a rotating file.
extensions:
  health_check:
    endpoint: ${env:HEALTH_ADDRESS:-0.0.0.0:13133}
  file_storage:
    directory: ${env:DATA_FOLDER:-/var/lib/otelcol}/queue
    create_directory: true

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:GRPC_ADDRESS:-0.0.0.0:4317}
      http:
        endpoint: ${env:HTTP_ADDRESS:-0.0.0.0:4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 800
    spike_limit_mib: 200

# Batching is in the queues, which are on disk: the batch processor would lose what it held at a restart.
exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_OTLP_ADDRESS:-jaeger:4317}
    tls:
      insecure: true
    timeout: 30s
    retry_on_failure: &retry
      initial_interval: 1s
      max_interval: 15s
      max_elapsed_time: 0s # for ever
    sending_queue: &queue
      storage: file_storage
      queue_size: 100000
      batch:
        flush_timeout: 200ms
        sizer: bytes
        min_size: 262144
        max_size: 3145728 # gRPC servers refuse 4 MiB
  otlp_http/prometheus:
    endpoint: ${env:PROMETHEUS_URL:-http://prometheus:9090}/api/v1/otlp
    retry_on_failure: *retry
    sending_queue: *queue
  file/events:
    path: ${env:DATA_FOLDER:-/var/lib/otelcol}/events.jsonl
    rotation:
      max_megabytes: 100
      max_backups: 5

service:
  extensions: [health_check, file_storage]
  telemetry:
    metrics:
      level: none
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/jaeger]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [file/events]
