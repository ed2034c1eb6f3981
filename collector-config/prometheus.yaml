# Prometheus 3, started with --web.enable-otlp-receiver. It scrapes nothing: the Collector pushes.
global:
  evaluation_interval: 10s

otlp:
  promote_resource_attributes: [ml.run.id, ml.run.attempt, ml.rank, ml.world_size, host.name, service.name]
  promote_scope_metadata: true # otel_scope_name is how the dashboard finds users' stats

storage:
  tsdb:
    retention:
      time: 30d
    out_of_order_time_window: 30d # for runs that are sent afterwards

rule_files: [alerts.yaml]
