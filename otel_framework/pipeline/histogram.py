"""Exact counts of durations, in nanoseconds, in buckets from 100 µs to over half an hour."""

from bisect import bisect_left


def _bounds(per_decade: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(step * 10**power for power in range(3, 11) for step in per_decade if step * 10**power <= 2000 * 10**9)


# Renard's preferred numbers. Steps get 12% buckets, for percentiles; phases get fewer, as each is a series.
STEP_BOUNDS = _bounds(
    (100, 112, 125, 140, 160, 180, 200, 224, 250, 280, 315, 355, 400, 450, 500, 560, 630, 710, 800, 900)
)
PHASE_BOUNDS = _bounds((100, 160, 250, 400, 630))


class Histogram:
    __slots__ = ("bounds", "counts", "least", "most", "total")

    def __init__(self, bounds: tuple[int, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = self.most = 0
        self.least = 2**63

    def add(self, duration: int) -> None:
        self.counts[bisect_left(self.bounds, duration)] += 1
        self.total += duration
        if duration < self.least:
            self.least = duration
        if duration > self.most:
            self.most = duration

    def copy(self) -> "Histogram":
        twin = Histogram(self.bounds)
        twin.counts, twin.total, twin.least, twin.most = self.counts[:], self.total, self.least, self.most
        return twin
