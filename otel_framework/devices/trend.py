"""Memory against steps, in a bounded number of points. The `memory_growth` detector judges it."""

from otel_framework.snapshot.memory import TrendPoints

SPACING = 64  # points are at least 1/64 of the run so far apart
KEPT_FROM = 4  # and those of its first quarter are dropped


class Trend:
    def __init__(self) -> None:
        self.points: dict[str, TrendPoints] = {}  # for each owner of memory

    def add(self, steps: int, owner: str, used: int) -> None:
        points = self.points.get(owner, ())
        if not points or steps - points[-1][0] >= steps // SPACING:
            self.points[owner] = (*(point for point in points if point[0] >= steps // KEPT_FROM), (steps, used))
