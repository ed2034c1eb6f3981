"""Times a watched step's phases on the device, with marks that are read later and never waited for.

Only the loop's own thread touches a mark: it has the job's stream, and knows when that is capturing a graph.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from otel_framework import diagnostics
from otel_framework.recording.framework import DeviceClock, Framework
from otel_framework.recording.step import SPANS_PER_STEP, Account, Marks, Step

WAITING_STEPS = 64


class DeviceTimer:
    def __init__(self, frameworks: Iterable[Framework], deliver: Callable[[Step, dict[Account, int]], None]) -> None:
        self.waiting: deque[Step] = deque()
        self._frameworks, self._deliver = frameworks, deliver
        self._thread = threading.get_ident()
        self._clock: DeviceClock | None = None
        self._broken = False

    def begin(self, step: Step) -> None:
        if self._clock is None and not self._broken and threading.get_ident() == self._thread:
            clocks = (self._ask(framework.device_clock) for framework in list(self._frameworks))
            self._clock = next(filter(None, clocks), None)
        if self._clock is not None:
            step.marks = []

    def is_anothers(self) -> bool:
        return self._clock is not None and threading.get_ident() != self._thread

    def mark(self) -> object:
        return self._ask(self._clock.mark) if self._clock and not self.is_anothers() else None

    def ended(self, step: Step, account: Account, start: int, end: int, depth: int, opening: object) -> object:
        """A phase has ended, or one piece of it. Returns the mark of that."""
        assert step.marks is not None
        closing = None if opening is None else self.mark()
        if closing is not None and len(step.marks) < SPANS_PER_STEP:
            step.marks.append((account, start, end, depth, opening, closing))
        elif not depth:
            step.marks = None  # a part would pass for the whole
        return closing

    def wait_for(self, step: Step) -> None:
        if step.marks:
            self.waiting.append(step)
        if len(self.waiting) > WAITING_STEPS:
            self.waiting.popleft().marks = None

    def give_up(self) -> None:
        while self.waiting:
            self.waiting.popleft().marks = None

    def poll(self) -> None:
        while self.waiting and threading.get_ident() == self._thread:
            step, times = self.waiting[0], []
            marks = (step.marks or []) if (clock := self._clock) else []
            for *_, opening, closing in reversed(marks):  # the last is the likeliest not to be ready
                if clock is None or (time := self._ask(clock.elapsed, opening, closing)) is None:
                    return
                times.append(time)
            self.waiting.popleft()
            timed = list(zip(reversed(marks), times, strict=True))
            step.device_times, step.marks = {(mark[1], mark[2]): time for mark, time in timed}, None
            self._deliver(step, _own_times(timed))

    def _ask(self, question: Callable[..., Any], *marks: object) -> Any:
        try:
            return question(*marks)
        except Exception as error:  # the device has failed, which the job will find out for itself
            diagnostics.pass_on_the_jobs(error)
            diagnostics.log.info("device time is off: %r", error)
            self._clock, self._broken = None, True
            return None


def _own_times(timed: list[tuple[Marks, int]]) -> dict[Account, int]:
    """Of each phase, less the phases inside it. Parents come first."""
    totals: dict[Account, int] = {}
    outer: list[tuple[int, Account]] = []
    for (account, _, _, depth, _, _), time in timed:
        totals[account] = totals.get(account, 0) + time
        outer = [each for each in outer if each[0] < depth]
        if outer:
            totals[outer[-1][1]] -= time
        outer.append((depth, account))
    return totals
