# Prometheus 3, started with --web.enable-otlp-receiver and --enable-feature=exemplar-storage.
# It scrapes nothing: the Collector pushes.
global:
  evaluation_interval: 10s

otlp:
  promote_resource_attributes: [ml.run.id, ml.run.attempt, ml.rank, ml.world_size, host.name, service.name]
  promote_scope_metadata: true # otel_scope_name is how the dashboard finds users' stats
  convert_histograms_to_nhcb: false # true makes each histogram one series; see "Large jobs" in docs/backends.md

storage:
  tsdb:
    retention:
      time: 30d
    out_of_order_time_window: 30d # for runs that are sent afterwards

rule_files: [alerts.yaml]
