"""One pass over a timeline: totals and self times, where each step's time went, and the events worth a span."""

import heapq
from bisect import bisect_right
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from otel_framework.profiling.timeline import Kind, ProfiledStep, Timeline

SPANS, SPANS_PER_STEP, STEPS_WITH_SPANS = 10_000, 2000, 100
_NESTED = frozenset((Kind.OPERATOR, Kind.HOST_COMMUNICATION, Kind.INPUT_STAGE))
_TABLED = _NESTED | {Kind.KERNEL, Kind.COMMUNICATION, Kind.COPY}
PARTS = range(Kind.INPUT_STAGE)  # each instant counts for the first of these kinds that is active then


class Event(NamedTuple):
    duration: float
    start: int
    kind: int
    label: int
    track: int


class Total:
    __slots__ = ("count", "least", "most", "own", "time")

    def __init__(self) -> None:
        self.count, self.time, self.own, self.least, self.most = 0, 0.0, 0.0, float("inf"), 0.0


class Sweep:
    def __init__(self, timeline: Timeline) -> None:
        self.steps = _disjoint_steps(timeline)
        self.totals: dict[tuple[int, int], Total] = defaultdict(Total)  # by kind and label
        self.parts = [0] * len(PARTS)
        self.first = self.last = self.wait = self.dropped = 0
        self.seen: set[int] = set()
        # The longest events, by step index; -1 is outside any step.
        self.chosen: dict[int, list[Event]] = defaultdict(list)
        self._starts = [step.start for step in self.steps]
        self._busy_until = [-(2**63)] * len(PARTS)
        self._now = self._phase_end = -(2**63)
        self._max_spans_per_step = min(SPANS_PER_STEP, SPANS // (min(len(self.steps), STEPS_WITH_SPANS) + 1))
        self._run(timeline)

    def _run(self, timeline: Timeline) -> None:
        stacks: dict[int, list[tuple[int, Total]]] = defaultdict(list)
        for start, duration, kind, label, track in timeline.in_order():
            end = start + round(duration)
            if not self.seen:
                self.first = self._now = self.last = start
            self.seen.add(kind)
            self.last = max(self.last, end)
            if kind in PARTS and end > self._busy_until[kind]:
                self._advance(start)
                self._busy_until[kind] = end
            if kind == Kind.PHASE:
                self._phase(timeline.labels[label].name, Event(duration, start, kind, label, track))
            elif kind in _TABLED:
                total = self.totals[kind, label]
                total.count += 1
                total.time += duration
                total.own += duration
                total.least, total.most = min(total.least, duration), max(total.most, duration)
                if kind in _NESTED:
                    stack = stacks[track]
                    # Clocks are rounded, so the middle decides what is inside.
                    while stack and stack[-1][0] <= (start + end) // 2:
                        stack.pop()
                    if stack:
                        stack[-1][1].own -= duration
                    stack.append((end, total))
                self._keep_if_longest(Event(duration, start, kind, label, track))
        self._advance(self.last)

    def _advance(self, to: int) -> None:
        """Attributes the time up to `to` to the kinds of work that were active."""
        now, self._now = self._now, to
        for kind, until in enumerate(self._busy_until):
            if now >= to:
                return
            if kind == Kind.KERNEL and (waiting := min(self._busy_until[Kind.INPUT_WAIT], to)) > now:
                self.wait += self._in_steps(now, waiting, waits=True)  # whether or not a device has work meanwhile
            if until > now:
                self.parts[kind] += self._in_steps(now, now := min(until, to))

    def _in_steps(self, start: int, end: int, *, waits: bool = False) -> int:
        if not self.steps:
            return end - start
        found = 0
        for index in range(max(0, bisect_right(self._starts, start) - 1), bisect_right(self._starts, end)):
            step = self.steps[index]
            found += (overlap := max(0, min(end, step.end) - max(start, step.start)))
            step.wait += overlap * waits
        return found

    def _step_at(self, time: int) -> int:
        index = bisect_right(self._starts, time) - 1
        return index if index >= 0 and time < self.steps[index].end else -1

    def _phase(self, name: str, event: Event) -> None:
        """Adds a phase to its step, unless it is nested in another phase."""
        if event.start >= self._phase_end and (index := self._step_at(event.start)) >= 0:
            step = self.steps[index]
            self._phase_end = min(event.start + round(event.duration), step.end)
            step.phases[name] = step.phases.get(name, 0) + self._phase_end - event.start
            if event.track >= 0:
                self._keep_if_longest(event._replace(duration=self._phase_end - event.start))

    def _keep_if_longest(self, event: Event) -> None:
        if (index := self._step_at(event.start)) < STEPS_WITH_SPANS and len(
            chosen := self.chosen[index]
        ) < self._max_spans_per_step:
            heapq.heappush(chosen, event)
            return
        self.dropped += 1
        if index < STEPS_WITH_SPANS:
            heapq.heappushpop(chosen, event)


def _disjoint_steps(timeline: Timeline) -> list[ProfiledStep]:
    """The steps, sorted and without overlap. The marks of one step on several threads or devices are joined."""
    joined: dict[tuple[str, int], ProfiledStep] = {}
    for step in timeline.steps or timeline.stretches.values():
        step.start, step.end = step.start + timeline.shift, step.end + timeline.shift
        known = joined.setdefault((step.kind, step.number), step)
        known.start, known.end = min(known.start, step.start), max(known.end, step.end)
    steps = sorted(joined.values(), key=lambda step: step.start)
    for step, following in pairwise(steps):
        step.end = min(step.end, following.start)
    return [step for step in steps if step.end > step.start]
