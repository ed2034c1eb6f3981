"""Finds memory that grows steadily with the steps."""

from itertools import chain, combinations, pairwise
from statistics import median
from typing import Any, NamedTuple

from otel_framework.runs.layout import HOST, WORKERS

WARM_UP_STEPS = 10
PARTS = 4
LEAST_BYTES, LEAST_SHARE = 32 * 2**20, 0.01  # less is what any heap does
STEADINESS = 3  # no part's rise is under a third of their mean, as it is before a jump or after a cache has filled
WINDOWS = (1 / 4, 3 / 4)  # where in the run to start looking; the later finds a leak that began late


class Growth(NamedTuple):
    owner: str  # a device, HOST or WORKERS
    bytes_per_step: float
    used: int
    steps_left: int | None


def find_growth(memory: dict[str, Any]) -> Growth | None:
    """That which will meet its limit first."""
    found = []
    for owner, points in memory.get("trend", {}).items():
        starts = (max(WARM_UP_STEPS, share * points[-1][0]) for share in WINDOWS)
        if rate := max(_rate(points, start) for start in starts):
            room = _room(owner, memory)
            found.append(Growth(owner, rate, points[-1][1], None if room is None else int(room / rate)))
    return min(found, key=lambda each: (each.steps_left is None, each.steps_left or 0), default=None)


def _rate(points: list[tuple[int, int]], since: float) -> float:
    """Bytes a step, or 0. It follows the low points, since a step's own tensors come and go."""
    newest, parts = points[-1], [list[tuple[int, int]]() for _ in range(PARTS)]
    for point in points:
        if point[0] >= since:
            parts[int(PARTS * (point[0] - since) / (newest[0] + 1 - since))].append(point)
    if not all(parts) or sum(map(len, parts)) < 2 * PARTS:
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


def _room(owner: str, memory: dict[str, Any]) -> int | None:
    if owner in (HOST, WORKERS):
        used = sum(memory["trend"][each][-1][1] for each in (HOST, WORKERS) if each in memory["trend"])
        return None if memory["host"]["limit"] is None else max(0, int(memory["host"]["limit"] - used))
    allocator = next((each for each in memory["allocators"] if each["device"] == owner), None)
    if allocator is None:
        return None
    limits = [allocator["limit"]]
    if len(ours := [gpu for gpu in memory["gpus"] if "process" in gpu]) == 1 and "limit" in ours[0]:
        limits.append(ours[0]["limit"] - ours[0]["used"] + (allocator["reserved"] or ours[0]["process"]))
    needed = max(allocator["peak"] or 0, allocator["allocated"])  # it is a step's peak that meets the limit
    return min((max(0, int(limit - needed)) for limit in limits if limit), default=None)
