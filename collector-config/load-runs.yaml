# Reads run folders, follows them as they grow, and sends them to the Collector. It remembers how far it has read.
extensions:
  file_storage:
    directory: ${env:DATA_FOLDER:-/var/lib/otelcol}/load-runs
    create_directory: true

receivers:
  # Not metrics-latest.jsonl, which is replaced in place.
  file_log:
    include:
      - ${env:RUNS_FOLDER:-/runs}/*/*/*-[0-9]*.jsonl
      - ${env:RUNS_FOLDER:-/runs}/*/*/logs-events.jsonl
    start_at: beginning
    max_log_size: 1MiB
    # Files are told apart by their first bytes, and those of one process all begin with its resource.
    fingerprint_size: 16KiB
    force_flush_period: 0s # an incomplete last line is not sent
    storage: file_storage

connectors:
  otlp_json:

exporters:
  otlp_http:
    endpoint: ${env:COLLECTOR_URL:-http://collector:4318}
    retry_on_failure:
      max_elapsed_time: 0s # for ever
    sending_queue:
      storage: file_storage
      block_on_overflow: true
      batch:
        sizer: bytes
        min_size: 262144
        max_size: 3145728

service:
  extensions: [file_storage]
  telemetry:
    metrics:
      level: none
  pipelines:
    logs/lines:
      receivers: [file_log]
      exporters: [otlp_json]
    traces: &onward
      receivers: [otlp_json]
      exporters: [otlp_http]
    metrics: *onward
    logs: *onward
