"""Memory that grows steadily with the steps."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_framework import wording
from otel_framework.findings import growth as trends
from otel_framework.findings.finding import Detector, Finding, for_each_rank
from otel_framework.snapshot.memory import HOST, WORKERS, AllocationTrace, KeptObjects, Memory
from otel_framework.snapshot.process import Snapshot

KIND = "memory_growth"
LEAST_BYTES = 32 * 2**20  # less is what any heap does
TRACED_SHARE = 0.2  # of the growth, for a line whose objects are no tensors
OTHER_LINES = 2
ADVICE = "Look for a list, total or cache that keeps something of each step."
LOSS_ADVICE = "Keep a loss as a number, not a tensor."
WORKERS_ADVICE = (
    "Look for a cache in the dataset, which each of the loader's workers fills for itself. Also keep the dataset's "
    "index in arrays, not Python lists: workers copy each object that they touch."
)


class Growth(NamedTuple):
    owner: str  # a device, HOST or WORKERS
    bytes_per_step: float
    used: int
    steps_left: int | None


def find(rank: Snapshot) -> Finding | None:
    if (growth := fastest_growth(rank.memory)) is None:
        return None
    owner = {HOST: "Host memory", WORKERS: "The loader workers' memory"}.get(growth.owner, f"Memory on {growth.owner}")
    message = f"{owner} grows by {wording.size(growth.bytes_per_step)} a step, and is at {wording.size(growth.used)}."
    if growth.steps_left is not None:
        message += f" At that rate, memory runs out {trends.in_steps(growth.steps_left)}."
    evidence, stack, traced, advice = growth._asdict(), None, rank.memory.traced, f"{ADVICE} {LOSS_ADVICE}"
    if growth.owner == WORKERS:
        return Finding(KIND, message, WORKERS_ADVICE, rank.rank, evidence=evidence)
    if traced is not None:
        lines = _suspects(traced, growth)
        message += _what_was_traced(traced.steps, lines)
        evidence["traced_steps"] = traced.steps
        for first in lines[:1]:
            evidence |= {"function": first.function, "file": first.file, "line": first.line}
            stack = f'File "{first.file}", line {first.line}, in {first.function}'
            advice = advice if first.tensors else ADVICE
    return Finding(KIND, message, advice, rank.rank, stack=stack, evidence=evidence)


def _suspects(traced: AllocationTrace, growth: Growth) -> list[KeptObjects]:
    """First the lines whose own bytes account for the growth, and then those that keep tensors, of unknown size."""
    least = TRACED_SHARE * growth.bytes_per_step
    large = [each for each in traced.kept if each.bytes >= least and growth.owner == HOST]
    return sorted(large, key=lambda each: -each.bytes) or [each for each in traced.kept if each.tensors]


def _what_was_traced(steps: int, lines: list[KeptObjects]) -> str:
    done = f" Allocations were traced for {wording.count(steps, 'step')}"
    if not lines:
        return f"{done}, and no line kept tensors or large objects. So autograd's graph or native code holds it."

    def where(kept: KeptObjects) -> str:
        return wording.line_of_code(kept.function, kept.file, kept.line)

    first, others = lines[0], ", ".join(map(where, lines[1 : 1 + OTHER_LINES]))
    amount = f"{wording.number(first.tensors)} tensor{'s' * (first.tensors != 1)}"
    amount = amount if first.tensors else wording.size(first.bytes)
    kept = f"{done}. The job keeps {amount} a step from {where(first)}"
    return f"{kept}, and more from {others}." if others else f"{kept}."


def fastest_growth(memory: Memory) -> Growth | None:
    """Of the owners whose memory grows, the one that will meet its limit first."""
    found = []
    for owner, points in memory.trend.items():
        if rate := trends.rate(points, LEAST_BYTES):
            free = _free_bytes(owner, memory)
            found.append(Growth(owner, rate, points[-1][1], None if free is None else int(free / rate)))
    return min(found, key=lambda each: (each.steps_left is None, each.steps_left or 0), default=None)


def _free_bytes(owner: str, memory: Memory) -> int | None:
    if owner in (HOST, WORKERS):
        used = sum(memory.trend[each][-1][1] for each in (HOST, WORKERS) if each in memory.trend)
        return None if memory.host.limit is None else max(0, memory.host.limit - used)
    if (allocator := next((each for each in memory.allocators if each.device == owner), None)) is None:
        return None
    limits, ours = [allocator.limit], [gpu for gpu in memory.gpus if gpu.process is not None]
    if len(ours) == 1 and (gpu := ours[0]).limit is not None:
        limits.append(gpu.limit - (gpu.used or 0) + (allocator.reserved or gpu.process or 0))
    needed = max(allocator.peak or 0, allocator.allocated)  # it is a step's peak that meets the limit
    return min((max(0, limit - needed) for limit in limits if limit), default=None)


def why_unchecked(ranks: Sequence[Snapshot]) -> str | None:
    enough = trends.can_be_judged(rank.memory.trend for rank in ranks)
    return None if enough else "memory was read too few times"


DETECTOR = Detector(
    KIND,
    40,
    "Memory [grows steadily](memory.md#growth) with the steps. The finding names the line whose objects are kept. "
    "Its `evidence` has `owner`, `bytes_per_step`, `used` and `steps_left`.",
    for_each_rank(find, severity=lambda rank: growth.bytes_per_step if (growth := fastest_growth(rank.memory)) else 0),
    looks_for="growing memory",
    why_unchecked=why_unchecked,
)
