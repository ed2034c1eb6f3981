"""A process's cumulative step metrics, read from OTLP JSON."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from otel_framework import names


@dataclass(frozen=True)
class Distribution:
    """A histogram of durations, in seconds."""

    count: int
    total: float
    least: float
    most: float
    bounds: list[float]
    counts: list[int]

    def quantile(self, share: float) -> float:
        """Interpolated inside its bucket, so off by at most the bucket's width."""
        wanted, seen = share * self.count, 0
        edges = [self.least, *self.bounds, self.most]
        for index, count in enumerate(self.counts):
            if count and seen + count >= wanted:
                low, high = max(edges[index], self.least), min(edges[index + 1], self.most)
                return low + (high - low) * (wanted - seen) / count
            seen += count
        return self.most


@dataclass
class KindTotals:
    steps: int = 0
    samples: int | None = None
    duration: Distribution | None = None
    phases: dict[tuple[str, str | None], Distribution] = field(default_factory=dict)  # by name and parent
    recompiles: dict[str, Distribution] = field(default_factory=dict)


@dataclass
class Totals:
    train: KindTotals = field(default_factory=KindTotals)
    eval: KindTotals = field(default_factory=KindTotals)
    dropped: dict[str, int] = field(default_factory=dict)

    @classmethod
    def parse(cls, lines: Iterable[bytes]) -> "Totals":
        """Raises ValueError, KeyError or TypeError on a damaged line."""
        totals = cls()
        for name, attributes, point in _own_points(lines):
            kind = totals.eval if attributes.get(names.STEP_KIND) == names.EVAL else totals.train
            if name == names.STEPS.name:
                kind.steps = int(point["asInt"])
            elif name == names.SAMPLES.name:
                kind.samples = int(point["asInt"])
            elif name == names.STEP_DURATION.name:
                kind.duration = _distribution(point)
            elif name == names.PHASE_DURATION.name:
                kind.phases[attributes[names.PHASE], attributes.get(names.PHASE_PARENT)] = _distribution(point)
            elif name == names.RECOMPILE_DURATION.name:
                kind.recompiles[attributes[names.PHASE_TARGET]] = _distribution(point)
            elif name == names.DROPPED.name:
                totals.dropped[attributes[names.DROP_REASON]] = int(point["asInt"])
        return totals


def _own_points(lines: Iterable[bytes]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    for line in filter(bytes.strip, lines):
        for resource in json.loads(line)["resourceMetrics"]:
            for scope in resource["scopeMetrics"]:
                if scope["scope"].get("name") != names.SCOPE:
                    continue
                for metric in scope["metrics"]:
                    for point in (metric.get("sum") or metric.get("histogram") or {}).get("dataPoints", ()):
                        attributes = {a["key"]: a["value"].get("stringValue") for a in point.get("attributes", ())}
                        yield metric["name"], attributes, point


def _distribution(point: dict[str, Any]) -> Distribution:
    counts = [int(count) for count in point["bucketCounts"]]
    total, least, most, *bounds = seconds = [
        *map(float, (point["sum"], point["min"], point["max"], *point["explicitBounds"]))
    ]
    if not all(map(math.isfinite, seconds)) or len(counts) != len(bounds) + 1 or sum(counts) != int(point["count"]):
        raise ValueError("not a histogram of durations")
    return Distribution(sum(counts), total, least, most, bounds, counts)
