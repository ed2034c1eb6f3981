"""A process's totals, read from its OTLP JSON metrics. Older run folders have them nowhere else."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from otel_framework import names
from otel_framework.snapshot.totals import Distribution, KindTotals, PhaseTotals, Totals


class _Point(NamedTuple):
    scope: str
    metric: str
    unit: str
    attributes: dict[str, str]
    fields: dict[str, Any]


def parse_totals(lines: Iterable[bytes]) -> Totals:
    """Raises ValueError, KeyError or TypeError on a damaged line."""
    points = list(_points(lines))
    ours = [point for point in points if point.scope == names.SCOPE]
    dropped = {
        point.attributes[names.DROP_REASON]: int(point.fields["asInt"])
        for point in ours
        if point.metric == names.DROPPED.name
    }
    stats = {
        names.label(point.metric, tuple(point.attributes.items())): (_number(point.fields), point.unit)
        for point in points
        if point.scope == names.STATS_SCOPE
    }
    return Totals(_kind_totals(ours, names.TRAIN), _kind_totals(ours, names.EVAL), dropped, stats)


def _kind_totals(points: list[_Point], kind: str) -> KindTotals:
    def of(metric: names.Metric) -> list[_Point]:
        return [each for each in points if each.metric == metric.name and each.attributes.get(names.STEP_KIND) == kind]

    def by_phase(metric: names.Metric) -> dict[tuple[str, str | None], Distribution]:
        return {
            (each.attributes[names.PHASE], each.attributes.get(names.PHASE_PARENT)): _distribution(each.fields)
            for each in of(metric)
        }

    steps, samples, duration = (of(metric)[-1:] for metric in (names.STEPS, names.SAMPLES, names.STEP_DURATION))
    on_device = by_phase(names.DEVICE_DURATION)
    return KindTotals(
        int(steps[0].fields["asInt"]) if steps else 0,
        int(samples[0].fields["asInt"]) if samples else None,
        _distribution(duration[0].fields) if duration else None,
        tuple(PhaseTotals(*key, host, on_device.get(key)) for key, host in by_phase(names.PHASE_DURATION).items()),
        {each.attributes[names.PHASE_TARGET]: _distribution(each.fields) for each in of(names.RECOMPILE_DURATION)},
    )


def _points(lines: Iterable[bytes]) -> Iterator[_Point]:
    for line in filter(bytes.strip, lines):
        for resource in json.loads(line)["resourceMetrics"]:
            for scope in resource["scopeMetrics"]:
                if (title := scope["scope"].get("name")) not in (names.SCOPE, names.STATS_SCOPE):
                    continue
                for metric in scope["metrics"]:
                    data = metric.get("sum") or metric.get("histogram") or metric.get("gauge") or {}
                    for point in data.get("dataPoints", ()):
                        pairs = {a["key"]: next(iter(a["value"].values()), "") for a in point.get("attributes", ())}
                        yield _Point(title, metric["name"], metric.get("unit", ""), pairs, point)


def _number(point: dict[str, Any]) -> float:
    return int(point["asInt"]) if "asInt" in point else float(point["asDouble"])


def _distribution(point: dict[str, Any]) -> Distribution:
    total, least, most = (float(point[key]) for key in ("sum", "min", "max"))
    bounds, counts = tuple(map(float, point["explicitBounds"])), tuple(map(int, point["bucketCounts"]))
    return Distribution(int(point["count"]), total, least, most, bounds, counts)
