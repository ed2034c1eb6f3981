"""Descriptors, threads, child processes or shared memory that grow steadily with the steps."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_framework import wording
from otel_framework.findings import growth
from otel_framework.findings.finding import Detector, Finding
from otel_framework.snapshot.process import Snapshot
from otel_framework.snapshot.resources import CHILDREN, DESCRIPTORS, SHARED_MEMORY, THREADS

KIND = "resource_growth"


class _Resource(NamedTuple):
    subject: str
    least: int  # a smaller rise may be a pool that is filling
    advice: str


RESOURCES = {
    CHILDREN: _Resource(
        "The number of child processes", 16, "Wait for each process that a step starts, and close each pool and loader."
    ),
    THREADS: _Resource(
        "The number of threads", 32, "Look for a thread, executor or writer that is made in each step and never ended."
    ),
    DESCRIPTORS: _Resource(
        "The number of open file descriptors",
        32,
        "Close each file and socket, as `with open(...)` does. A tensor in shared memory, such as a batch from a "
        "loader's worker, holds a descriptor too, so copy any that you keep. "
        "A higher `ulimit -n` only puts off the failure.",
    ),
    SHARED_MEMORY: _Resource(
        "The node's shared memory (/dev/shm)",
        32 * 2**20,
        "Copy any shared tensor that you keep, such as a batch from a loader's worker, and unlink each shared block.",
    ),
}


def find(ranks: Sequence[Snapshot]) -> list[Finding]:
    return [found for rank in ranks for name in RESOURCES if (found := _finding(rank, name))]


def _finding(rank: Snapshot, name: str) -> Finding | None:
    points, resource = rank.resources.trend.get(name), RESOURCES[name]
    if not points or not (rate := growth.rate(points, resource.least)):
        return None
    show, used, limit = (
        wording.size if name == SHARED_MEMORY else wording.number,
        points[-1][1],
        rank.resources.limits.get(name),
    )
    message = f"{resource.subject} grows by {show(rate)} a step, and is at {show(used)}."
    if (left := None if limit is None else int(max(0, limit - used) / rate)) is not None:
        message += f" At that rate, it reaches the limit of {show(limit or 0)} {growth.in_steps(left)}."
    evidence = {"resource": name, "per_step": rate, "used": used, "limit": limit, "steps_left": left}
    return Finding(KIND, message, resource.advice, rank.rank, evidence=evidence)  # type: ignore[arg-type]


def why_unchecked(ranks: Sequence[Snapshot]) -> str | None:
    enough = growth.can_be_judged(rank.resources.trend for rank in ranks)
    return None if enough else "the steps took too little time"


DETECTOR = Detector(
    KIND,
    41,
    "Open descriptors, threads, child processes or the node's shared memory [grow steadily](memory.md#growth) with the "
    "steps. The finding's `evidence` has `resource`, `per_step`, `used`, `limit` and `steps_left`.",
    find,
    looks_for="other growing resources",
    why_unchecked=why_unchecked,
)
