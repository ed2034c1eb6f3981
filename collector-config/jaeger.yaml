# Jaeger v2, with its traces on disk. Nothing is batched here, so a span is stored before it leaves the Collector's queue.
extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories:
            keys: ${env:DATA_FOLDER:-/var/lib/jaeger}/keys
            values: ${env:DATA_FOLDER:-/var/lib/jaeger}/values
          ttl:
            spans: 720h
  jaeger_query:
    storage:
      traces: disk
    http:
      endpoint: ${env:QUERY_ADDRESS:-0.0.0.0:16686}
    grpc:
      endpoint: ${env:QUERY_GRPC_ADDRESS:-127.0.0.1:16685}

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:GRPC_ADDRESS:-0.0.0.0:4317}

exporters:
  jaeger_storage_exporter:
    trace_storage: disk

service:
  extensions: [jaeger_storage, jaeger_query]
  telemetry:
    metrics:
      level: none
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
