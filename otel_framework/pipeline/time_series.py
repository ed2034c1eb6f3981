"""Step time over the whole run, in a bounded number of equal intervals."""

from otel_framework.pipeline.histogram import STEP_BOUNDS, Histogram
from otel_framework.snapshot.steps import StepTimes

INTERVALS = 256


class StepTimeSeries(Histogram):
    """A histogram of steps that also notes their order."""

    __slots__ = ("_steps", "_totals", "_width", "_worst", "first")

    def __init__(self) -> None:
        super().__init__(STEP_BOUNDS)
        self.first: int | None = None  # a resumed job does not count from 0
        self._steps, self._width = 0, 1
        self._totals: list[int] = []
        self._worst: list[int] = []

    def flush(self) -> None:
        done = 0
        while done < len(self.waiting):
            if self._steps == INTERVALS * self._width:
                self._width *= 2
                self._totals = list(map(sum, zip(self._totals[::2], self._totals[1::2], strict=True)))
                self._worst = list(map(max, self._worst[::2], self._worst[1::2]))
            if not self._steps % self._width:
                self._totals.append(0)
                self._worst.append(0)
            part = self.waiting[done : done + self._width - self._steps % self._width]
            self._totals[-1] += sum(part)
            self._worst[-1] = max(self._worst[-1], *part)
            self._steps, done = self._steps + len(part), done + len(part)
        super().flush()

    def snapshot(self) -> StepTimes:
        self.flush()
        return StepTimes(self.first or 0, self._steps, self._width, tuple(self._totals), tuple(self._worst))
