"""Memory that grows steadily with the steps."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, combinations, pairwise
from statistics import median
from typing import NamedTuple

from otel_framework import wording
from otel_framework.findings.finding import Detector, Finding, for_each_rank
from otel_framework.snapshot.memory import HOST, WORKERS, Memory, TrendPoints
from otel_framework.snapshot.process import Snapshot

KIND = "memory_growth"
WARM_UP_STEPS = 10
PARTS = 4
LEAST_BYTES, LEAST_SHARE = 32 * 2**20, 0.01  # less is what any heap does
STEADINESS = 3  # no part's rise is under a third of their mean, as it is before a jump or after a cache has filled
WINDOWS = (1 / 4, 3 / 4)  # where in the run to start looking; the later finds a leak that began late
ADVICE = "Look for a list, total or cache that keeps something of each step. Keep a loss as a number, not a tensor."
WORKERS_ADVICE = "Keep the dataset's index in arrays, not Python lists: workers copy each object that they touch."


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
        rounded = int(float(f"{growth.steps_left:.2g}"))
        message += f" At that rate, memory runs out in about {wording.count(rounded, 'step')}."
    advice = WORKERS_ADVICE if growth.owner == WORKERS else ADVICE
    return Finding(KIND, message, advice, rank.rank, evidence=growth._asdict())


def fastest_growth(memory: Memory) -> Growth | None:
    """Of the owners whose memory grows, the one that will meet its limit first."""
    found = []
    for owner, points in memory.trend.items():
        if rate := max(_rate(points, start) for start in _starts(points)):
            free = _free_bytes(owner, memory)
            found.append(Growth(owner, rate, points[-1][1], None if free is None else int(free / rate)))
    return min(found, key=lambda each: (each.steps_left is None, each.steps_left or 0), default=None)


def _starts(points: TrendPoints) -> list[float]:
    return [max(WARM_UP_STEPS, share * points[-1][0]) for share in WINDOWS]


def _parts(points: TrendPoints, since: float) -> list[list[tuple[int, int]]]:
    """The readings from that step on, in equal parts. There are none if the readings are too few."""
    parts = [list[tuple[int, int]]() for _ in range(PARTS)]
    for point in points:
        if point[0] >= since:
            parts[int(PARTS * (point[0] - since) / (points[-1][0] + 1 - since))].append(point)
    return parts if all(parts) and sum(map(len, parts)) >= 2 * PARTS else []


@lru_cache(maxsize=32)  # a running job asks every 1.5 s, and its trend seldom changes
def _rate(points: TrendPoints, since: float) -> float:
    """Bytes a step, or 0. It follows the low points, since a step's own tensors come and go."""
    newest, parts = points[-1], _parts(points, since)
    if not parts:
        return 0
    lows = [min(part, key=lambda point: point[1]) for part in parts]
    (first_step, first), (last_step, last) = lows[0], lows[-1]
    if last - first < max(LEAST_BYTES, LEAST_SHARE * last):
        return 0
    if any(WARM_UP_STEPS <= step < since and used > (first + last) / 2 for step, used in points):
        return 0  # it has been up there before, as in each epoch
    rate = (last - first) / (last_step - first_step)
    # Within the last part too, so that growth which has lately stopped is not reported.
    rises = [(b[1] - a[1], b[0] - a[0]) for a, b in (*pairwise(lows), ((parts[-1][0][0], last), newest))]
    if any(STEADINESS * rise < rate * steps for rise, steps in rises):
        return 0
    # The median slope is nearer the truth than that between two readings.
    return max(0, median((b[1] - a[1]) / (b[0] - a[0]) for a, b in combinations(chain(*parts), 2) if a[0] != b[0]))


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
    trends = (points for rank in ranks for points in rank.memory.trend.values())
    enough = any(_parts(points, start) for points in trends for start in _starts(points))
    return None if enough else "memory was read too few times"


DETECTOR = Detector(
    KIND,
    40,
    "Memory [grows steadily](memory.md#growth) with the steps. The finding's `evidence` has `owner`, "
    "`bytes_per_step`, `used` and `steps_left`.",
    for_each_rank(find, severity=lambda rank: growth.bytes_per_step if (growth := fastest_growth(rank.memory)) else 0),
    looks_for="growing memory",
    why_unchecked=why_unchecked,
)
