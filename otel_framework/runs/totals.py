"""A process's step metrics and stats, read from OTLP JSON."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from otel_framework import names
from otel_framework.names import label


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
    on_device: dict[tuple[str, str | None], Distribution] = field(default_factory=dict)  # of the watched steps
    recompiles: dict[str, Distribution] = field(default_factory=dict)

    def usual_phases(self) -> dict[tuple[str, str | None], float]:
        """Seconds a step. Each leaves out its worst: compiling or one stall is not how the loop runs."""
        steps = self.duration.count - 1 if self.duration else 0
        return {key: (spent.total - spent.most) / steps for key, spent in self.phases.items()} if steps else {}

    def device_seconds(self, key: tuple[str, str | None]) -> float | None:
        """Of a watched step, on average."""
        if key not in self.on_device:
            return None
        return self.on_device[key].total / max(each.count for each in self.on_device.values())


@dataclass
class Totals:
    train: KindTotals = field(default_factory=KindTotals)
    eval: KindTotals = field(default_factory=KindTotals)
    dropped: dict[str, int] = field(default_factory=dict)
    stats: dict[str, tuple[float, str]] = field(default_factory=dict)  # each value, with its unit

    @property
    def seconds_in_steps(self) -> float:
        return sum(kind.duration.total for kind in (self.train, self.eval) if kind.duration)

    @classmethod
    def parse(cls, lines: Iterable[bytes]) -> "Totals":
        """Raises ValueError, KeyError or TypeError on a damaged line."""
        totals = cls()
        for scope, metric, attributes, point in _own_points(lines):
            name = metric["name"]
            kind = totals.eval if attributes.get(names.STEP_KIND) == names.EVAL else totals.train
            if scope == names.STATS_SCOPE:
                value = int(point["asInt"]) if "asInt" in point else float(point["asDouble"])
                totals.stats[label(name, tuple(attributes.items()))] = value, metric.get("unit", "")
            elif name == names.STEPS.name:
                kind.steps = int(point["asInt"])
            elif name == names.SAMPLES.name:
                kind.samples = int(point["asInt"])
            elif name == names.STEP_DURATION.name:
                kind.duration = _distribution(point)
            elif name in (names.PHASE_DURATION.name, names.DEVICE_DURATION.name):
                phases = kind.phases if name == names.PHASE_DURATION.name else kind.on_device
                phases[attributes[names.PHASE], attributes.get(names.PHASE_PARENT)] = _distribution(point)
            elif name == names.RECOMPILE_DURATION.name:
                kind.recompiles[attributes[names.PHASE_TARGET]] = _distribution(point)
            elif name == names.DROPPED.name:
                totals.dropped[attributes[names.DROP_REASON]] = int(point["asInt"])
        return totals


def _own_points(lines: Iterable[bytes]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any], dict[str, Any]]]:
    for line in filter(bytes.strip, lines):
        for resource in json.loads(line)["resourceMetrics"]:
            for scope in resource["scopeMetrics"]:
                if (title := scope["scope"].get("name")) not in (names.SCOPE, names.STATS_SCOPE):
                    continue
                for metric in scope["metrics"]:
                    data = metric.get("sum") or metric.get("histogram") or metric.get("gauge") or {}
                    for point in data.get("dataPoints", ()):
                        attributes = {
                            a["key"]: next(iter(a["value"].values()), "") for a in point.get("attributes", ())
                        }
                        yield title, metric, attributes, point


def _distribution(point: dict[str, Any]) -> Distribution:
    counts = [int(count) for count in point["bucketCounts"]]
    total, least, most, *bounds = seconds = [
        *map(float, (point["sum"], point["min"], point["max"], *point["explicitBounds"]))
    ]
    if not all(map(math.isfinite, seconds)) or len(counts) != len(bounds) + 1 or sum(counts) != int(point["count"]):
        raise ValueError("not a histogram of durations")
    return Distribution(sum(counts), total, least, most, bounds, counts)
