apiVersion: 1
providers:
  - name: otel-framework
    type: file
    options:
      path: /etc/grafana/dashboards
