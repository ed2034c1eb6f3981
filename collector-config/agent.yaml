# Run one agent on each node of a cluster. It receives OTLP from the node's jobs, and queues it on disk for the gateway.
extensions:
  health_check:
    endpoint: ${env:HEALTH_ADDRESS:-127.0.0.1:13133}
  file_storage:
    directory: ${env:DATA_FOLDER:-/var/lib/otelcol}/queue
    create_directory: true
  bearertokenauth:
    filename: ${env:TOKEN_FILE}

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:GRPC_ADDRESS:-127.0.0.1:4317}
      http:
        endpoint: ${env:HTTP_ADDRESS:-127.0.0.1:4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
    spike_limit_mib: 100

exporters:
  otlp_http/gateway:
    endpoint: ${env:GATEWAY_URL}
    auth:
      authenticator: bearertokenauth
    retry_on_failure:
      initial_interval: 1s
      max_interval: 15s
      max_elapsed_time: 0s # for ever
    sending_queue:
      storage: file_storage
      queue_size: 100000
      batch:
        flush_timeout: 1s
        sizer: bytes
        min_size: 262144
        max_size: 3145728

service:
  extensions: [health_check, file_storage, bearertokenauth]
  telemetry:
    metrics:
      level: none
  pipelines:
    traces: &forward
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/gateway]
    metrics: *forward
    logs: *forward
