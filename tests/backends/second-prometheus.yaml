# Laid over collector.yaml, it sends the same metrics to a second Prometheus.
exporters:
  otlp_http/second:
    endpoint: ${env:SECOND_PROMETHEUS_URL}/api/v1/otlp

service:
  pipelines:
    metrics:
      exporters: [otlp_http/prometheus, otlp_http/second]
