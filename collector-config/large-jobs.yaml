# Makes collector.yaml keep histograms only for ranks 0 to 3: --config=collector.yaml --config=large-jobs.yaml
# The other ranks keep the sums and counts of their training steps, under the names that Prometheus gives a histogram's.
processors:
  transform/large_jobs:
    error_mode: ignore
    metric_statements:
      - conditions:
          - resource.attributes["ml.rank"] >= 4 and IsMatch(metric.name, "^ml[.](step|phase)[.]duration$")
        statements:
          - extract_sum_metric(false, "_seconds_sum")
          - extract_count_metric(false, "_seconds_count")
      - statements:
          - set(metric.unit, "") where IsMatch(metric.name, "^ml[.].*_seconds_(sum|count)$")
  filter/large_jobs:
    error_mode: ignore
    metric_conditions:
      - resource.attributes["ml.rank"] >= 4 and metric.type == METRIC_DATA_TYPE_HISTOGRAM and IsMatch(metric.name, "^ml[.]")
      - IsMatch(metric.name, "^ml[.].*_seconds_(sum|count)$") and datapoint.attributes["ml.step.kind"] != "train"
      # Every step has the phase `other`, so its count is that of the steps.
      - metric.name == "ml.phase.duration_seconds_count" and datapoint.attributes["ml.phase"] != "other"

service:
  pipelines:
    metrics:
      processors: [memory_limiter, transform/large_jobs, filter/large_jobs]
