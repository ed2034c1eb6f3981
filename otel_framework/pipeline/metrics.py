"""Turns the ledger's totals into cumulative metrics."""

from collections.abc import Sequence
from time import time_ns
from typing import Any

from opentelemetry.sdk.metrics import export as sdk

from otel_framework import names
from otel_framework.pipeline.histogram import Histogram
from otel_framework.pipeline.identity import OUR_SCOPE
from otel_framework.pipeline.ledger import Ledger

_CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE


def step_metrics(ledger: Ledger, since: int) -> list[sdk.ScopeMetrics]:
    tallies, dropped = ledger.snapshot()
    now = max(time_ns(), since)

    def number(value: int, attributes: dict[str, str]) -> sdk.NumberDataPoint:
        return sdk.NumberDataPoint(attributes, since, now, value)

    def distribution(histogram: Histogram, attributes: dict[str, str]) -> sdk.HistogramDataPoint:
        return sdk.HistogramDataPoint(
            attributes,
            since,
            now,
            count=sum(histogram.counts),
            sum=histogram.total / 1e9,
            bucket_counts=histogram.counts,
            explicit_bounds=[bound / 1e9 for bound in histogram.bounds],
            min=histogram.least / 1e9,
            max=histogram.most / 1e9,
        )

    points: dict[names.Metric, list[Any]] = {metric: [] for metric in names.METRICS}
    for kind, tally in tallies.items():
        of_kind = {names.STEP_KIND: kind}
        if tally.steps:
            points[names.STEPS].append(number(tally.steps, of_kind))
        if tally.samples:
            points[names.SAMPLES].append(number(tally.samples, of_kind))
        if any(tally.duration.counts):
            points[names.STEP_DURATION].append(distribution(tally.duration, of_kind))
            for account, histogram in tally.phases.items():
                phase = zip(
                    (names.PHASE, names.PHASE_PARENT), [account] if isinstance(account, str) else account, strict=False
                )
                points[names.PHASE_DURATION].append(distribution(histogram, {**of_kind, **dict(phase)}))
        for target, histogram in tally.recompiles.items():
            points[names.RECOMPILE_DURATION].append(distribution(histogram, {**of_kind, names.PHASE_TARGET: target}))
    points[names.DROPPED] = [number(count, {names.DROP_REASON: reason}) for reason, count in dropped.items()]
    metrics = [_metric(metric, found) for metric, found in points.items() if found]
    return [sdk.ScopeMetrics(OUR_SCOPE, metrics, "")] if metrics else []


def _metric(metric: names.Metric, points: Sequence[Any]) -> sdk.Metric:
    data = sdk.Sum(points, _CUMULATIVE, True) if metric.instrument == "counter" else sdk.Histogram(points, _CUMULATIVE)
    return sdk.Metric(metric.name, metric.meaning, metric.unit, data)
