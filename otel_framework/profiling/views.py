"""The views of a profile, as the run folder stores them and `summary --json` prints them. Times are microseconds."""

import re
import statistics
from collections.abc import Iterable
from typing import Any

from otel_framework.names import TRAIN
from otel_framework.profiling.sweep import PARTS, Sweep, Total
from otel_framework.profiling.timeline import Kind, Label, Timeline

STEPS_LISTED = 1000
PART_NAMES = {
    Kind.KERNEL: "device compute",
    Kind.COMMUNICATION: "communication",
    Kind.COPY: "memory copies",
    Kind.INPUT_WAIT: "input",
    Kind.COMPILE: "compiling",
    Kind.OPERATOR: "host compute",
    Kind.HOST_COMMUNICATION: "communication",
}
_SERIAL = re.compile(r"(?<=^hcom_)([a-zA-Z]+)_.*")  # HCCL numbers each call

Row = dict[str, Any]


def views(timeline: Timeline, sweep: Sweep) -> Row:
    def rows(*kinds: Kind) -> list[tuple[Label, Total]]:
        return [(timeline.labels[label], total) for (kind, label), total in sweep.totals.items() if kind in kinds]

    tables, kernels = timeline.tables, rows(Kind.KERNEL, Kind.COMMUNICATION)
    host = rows(Kind.OPERATOR, Kind.HOST_COMMUNICATION, Kind.INPUT_STAGE)
    marks = {label for label, _ in rows(Kind.HOST_COMMUNICATION) if not label.type}  # they are no operators
    on_host = [_operator(*label, "host", total) for label, total in host if label not in marks]
    on_device = [_operator(label.type, "", "device", total) for label, total in kernels if label.type]
    on_device = _added(on_device, "name")
    for row in on_device:
        row["count"] -= timeline.further_kernels[row["name"]]
    operators = [*(on_host or tables.get("host operators", [])), *(on_device or tables.get("device operators", []))]
    exchanges = tables.get("exchanges") or [
        {"name": label.name, "count": total.count, "total_us": total.time / 1e3}
        for label, total in rows(Kind.COMMUNICATION) or rows(Kind.HOST_COMMUNICATION)
    ]
    overview = _overview(timeline, sweep)
    links = _added(tables.get("links", []), "source", "target", "transport", order="time_us")
    exchanges = _added(({**row, "name": _SERIAL.sub(r"\1", row["name"])} for row in exchanges), "name")
    waits = Kind.INPUT_WAIT in sweep.seen
    return {
        "overview": overview,
        "input_pipeline": {
            "wait_us": sweep.wait / 1e3 if waits else None,
            "share": sweep.wait / 1e3 / overview["total_us"] if waits and overview["total_us"] else None,
            "steps": [
                {"number": step.number, "duration_us": (step.end - step.start) / 1e3, "wait_us": step.wait / 1e3}
                for step in sweep.steps[: STEPS_LISTED * waits]
            ],
            "stages": _added((_operator(*label, "host", total) for label, total in rows(Kind.INPUT_STAGE)), "name"),
        },
        "operators": _added(operators, "name", "type", "on", order="self_us"),
        "kernels": _added(
            (
                {"name": label.name, "count": total.count, "total_us": total.time / 1e3}
                | {"min_us": total.least / 1e3, "max_us": total.most / 1e3}
                for label, total in kernels
            ),
            "name",
        ),
        "communication": {"operations": exchanges, "links": links} if exchanges or links else None,
    }


def _operator(name: str, type: str, on: str, total: Total) -> Row:
    times = {"total_us": total.time / 1e3, "self_us": max(0, total.own) / 1e3}
    return {"name": name, "type": type or None, "on": on, "count": total.count, **times}


def _overview(timeline: Timeline, sweep: Sweep) -> Row:
    """The parts add up to the time in steps or, without any, to the whole profile."""
    timed = [step for step in sweep.steps if step.kind == TRAIN] or sweep.steps
    times = [(step.end - step.start) / step.count / 1e3 for step in timed]
    steps, in_steps = sum(step.count for step in timed), sum(step.end - step.start for step in timed) / 1e3
    total = (sum(step.end - step.start for step in sweep.steps) or sweep.last - sweep.first) / 1e3
    parts = [{"name": PART_NAMES[Kind(kind)], "total_us": sweep.parts[kind] / 1e3} for kind in PARTS]
    if not sweep.seen and (stated := timeline.tables.get("steps")):
        times, steps = [row["total_us"] for row in stated], len(stated)
        total = in_steps = sum(times)
        parts = [{"name": name, "total_us": us} for row in stated for name, us in row["parts"].items()]
    parts.append({"name": "other", "total_us": total - sum(part["total_us"] for part in parts)})  # type: ignore[misc]
    spread = statistics.stdev(times) if times[1:] else None
    return {
        "steps": steps,
        "eval_steps_between": sum(step.count for step in sweep.steps) - sum(step.count for step in timed),
        "step_us": {"mean": in_steps / steps, "sd": spread, "min": min(times), "max": max(times)} if times else None,
        "total_us": total,
        "parts": [
            row | {"share": row["total_us"] / total} for row in _added(parts, "name") if row["total_us"] > 0 < total
        ],
    }


def _added(rows: Iterable[Row], *keys: str, order: str = "total_us") -> list[Row]:
    """Rows with the same keys as one, the dearest first."""
    found: dict[tuple[object, ...], Row] = {}
    for row in rows:
        if (known := found.setdefault(tuple(map(row.get, keys)), row)) is not row:
            for name, value in row.items():
                if name not in keys and isinstance(value, int | float) and known.get(name) is not None:
                    known[name] = {"min_us": min, "max_us": max}.get(name, sum)((known[name], value))
    rounded = ({key: round(v, 6) if isinstance(v, float) else v for key, v in row.items()} for row in found.values())
    return sorted(rounded, key=lambda row: -(row[order] or row.get("total_us") or 0))
