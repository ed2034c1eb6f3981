"""A signal over the whole run, in a bounded number of equal intervals."""

from math import isfinite

from otel_framework.snapshot.learning import Curve

INTERVALS = 128


class CurveBuilder:
    __slots__ = ("_done", "_first", "_intervals", "_last", "_last_step", "_width")

    def __init__(self, first: float) -> None:
        self._first = self._last = first
        self._last_step, self._width = 0, 1
        self._intervals: list[list[float]] = []  # each with its number, its count, and the sums of steps and values
        self._done: tuple[tuple[float, float], ...] = ()  # the points of all but the last

    def add(self, step: int, value: float) -> None:
        self._last, self._last_step = value, step
        if not isfinite(value):
            return
        if self._intervals and (last := self._intervals[-1])[0] == step // self._width:
            last[1] += 1
            last[2] += step
            last[3] += value
            return
        self._intervals.append([step // self._width, 1, step, value])
        while len(self._intervals) > INTERVALS:
            self._halve()

    def _halve(self) -> None:
        merged: dict[float, list[float]] = {}
        for number, *sums in self._intervals:
            known = merged.setdefault(number // 2, [number // 2, 0, 0, 0])
            known[1:] = map(sum, zip(known[1:], sums, strict=True))
        self._intervals, self._width, self._done = list(merged.values()), 2 * self._width, ()

    def curve(self) -> Curve:
        new = self._intervals[len(self._done) :]
        means = ((round(steps / count, 1), float(f"{total / count:.6g}")) for _, count, steps, total in new)
        points = (*self._done, *means)
        self._done = points[:-1]
        return Curve(self._first, self._last, self._last_step, tuple(each for each in points if isfinite(each[1])))
