"""Picks out the steps that took far too long, and sets aside those that have a known cause."""

from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from otel_framework.names import CHECKPOINT, CHECKPOINT_LOAD, COLLECTIVE, COMPILE, DATA, OTHER, TRAIN
from otel_framework.pipeline.backlog import Backlog, Wait
from otel_framework.pipeline.keep import SLOW_FACTOR
from otel_framework.pipeline.run_time import category
from otel_framework.recording.step import PhaseKey, Step
from otel_framework.snapshot.steps import PROFILING, REGULAR, WARM_UP, ExplainedSteps, SlowStep

MARGIN_NS = 10**9  # shorter pauses happen on any machine
WARM_UP_STEPS = 3
REMEMBERED = 32
EARLIER = 8
SAMPLES = 256
CHANGEOVER = "changing between training and evaluation"
AFTERWARDS = "work after the last step"
NEW_PASS = "starting a pass over the data"
QUEUED = "waiting for work that earlier steps had queued"


class StackSample(NamedTuple):
    at: int
    weight: int  # the time that it stands for
    stack: str
    phase: str
    may_wait: bool = False  # for a device


class SlowStepReport(NamedTuple):
    unexplained: tuple[SlowStep, ...]
    explained: tuple[ExplainedSteps, ...]
    evaluated_after: tuple[int, ...]
    between_steps_s: float | None
    concurrent: bool


class SlowStepClassifier:
    def __init__(self) -> None:
        self.unexplained: list[SlowStep] = []  # the worst
        self.samples: deque[StackSample] = deque(maxlen=SAMPLES)  # from the watchdog
        self.evaluated_after: deque[int] = deque(maxlen=REMEMBERED)  # training steps; other ranks may wait there
        self.concurrent = False  # steps have overlapped, so the time between two of them means nothing
        self.between_ns = 0  # between marked steps
        self._explained: dict[str, ExplainedSteps] = {}
        self._earlier: dict[str, deque[float]] = {}  # seconds that each cause has taken
        self._lately: deque[SlowStep] = deque(maxlen=EARLIER)
        self._seen: Counter[str] = Counter()
        self._forgotten: dict[str, float] = {}  # the excess of the steps that were not among the worst
        self._before: Step | None = None
        self._usual_gap = 0
        self._pending: tuple[SlowStep, str] | None = None  # classified once it is known what follows it
        self.backlog = Backlog()
        self._wait: Wait | None = None  # of the latest slow step, if that waited for a device
        self._undecided: SlowStep | None = None  # that step, if it has no other cause

    def close(self, step: Step, usual: int, usual_phases: Callable[[], dict[PhaseKey, float]]) -> str | None:
        """`usual_phases()` gives each phase's mean time, without this step. Returns the stack of a slow step."""
        before, self._before = self._before, step
        self.concurrent |= before is not None and step.start < before.end
        changed = before is None or before.kind != step.kind
        if self._pending is not None:
            self._classify(CHANGEOVER if changed else "")
        self._seen[step.kind] += 1
        warming = self._seen[step.kind] <= WARM_UP_STEPS
        if before is not None and changed and before.kind == TRAIN:
            self.evaluated_after.append(before.number)
        elif before is not None and not changed and before.marked and step.marked and not self.concurrent:
            self._between(before, step.start, usual, warming)
        self.add_times([step.end - step.start])
        if warming or changed:
            self._settle_wait()
            self.backlog.times.clear()
        if changed:
            self.backlog.device_times.clear()
        if _is_slow(step.end - step.start, 0 if warming else usual) and not step.failure:
            slow = self._describe(step, 0 if warming else usual, usual_phases())
            cause = PROFILING if step.profiler_delayed else _cause(slow.phase, step.restarts, changed)
            if changed and slow.may_wait and not cause:  # for what the other kind of step had queued
                cause = CHANGEOVER
            self._pending = slow, WARM_UP if warming else cause
            return slow.stack
        if CHECKPOINT in step.times:
            self._history(CHECKPOINT).append(step.times[CHECKPOINT] / 1e9)
        return None

    def add_times(self, times: list[int]) -> None:
        """Of each step, also of those that are added up in bulk."""
        self.backlog.times += times
        if (wait := self._wait) is not None:
            wait.add(times)
            if wait.is_settled and self._pending is None:
                self._settle_wait()

    def add_device_time(self, step: Step, time: int) -> None:
        if self._before is not None and self._before.kind == step.kind:
            self.backlog.device_times.append(time)

    def end(self) -> None:
        """The job, or a notebook's cell, has ended."""
        before, self._before = self._before, None
        if self._pending is not None:
            self._classify("" if before and before.marked else AFTERWARDS)
        self._settle_wait()

    def _between(self, before: Step, until: int, usual: int, warming: bool) -> None:
        """The time after a marked block is in no step, but a stall there is reported as that step's."""
        gap, usual_gap = until - before.end, self._usual_gap
        self.between_ns += gap
        if self.backlog.times:
            self.backlog.times[-1] += gap
        self._usual_gap = gap if warming else usual_gap + (min(gap, SLOW_FACTOR * (usual + usual_gap)) - usual_gap) // 4
        if not warming and _is_slow(usual + gap, usual + usual_gap):
            stack, phase, may_wait = self._note_stack(before.end, until)
            times = (usual + gap) / 1e9, (usual + usual_gap) / 1e9
            cause = PROFILING if before.profiler_delayed else _cause(phase, False, False)
            self._pending = SlowStep(before.kind, before.number, *times, phase, stack, True, may_wait), cause
            self._classify("")

    def _classify(self, occasion: str) -> None:
        """`occasion` is what followed the step, if that can explain time outside its phases."""
        assert self._pending is not None
        (slow, cause), self._pending = self._pending, None
        if not cause and slow.phase in (OTHER, COLLECTIVE):
            cause = occasion
        if cause not in ("", WARM_UP, COMPILE, PROFILING):
            earlier = self._history(cause)
            unlike_them = len(earlier) > 1 and slow.excess_s > SLOW_FACTOR * max(earlier)
            earlier.append(slow.excess_s)
            cause = "" if unlike_them else cause
        if cause:
            self._explain(cause, slow)
        elif self._wait is not None:
            self._undecided = slow
        else:
            self._report(slow)

    def _settle_wait(self) -> None:
        slow, wait, self._undecided, self._wait = self._undecided, self._wait, None, None
        if slow is not None and wait is not None and wait.was_for_queued_work():
            self._explain(QUEUED, slow)
        elif slow is not None:
            self._report(slow)

    def _report(self, slow: SlowStep) -> None:
        if not self._is_regular(slow):
            ordered = sorted([*self.unexplained, slow], key=lambda each: -each.excess_s)
            self.unexplained, self._forgotten = ordered[:REMEMBERED], _add_excess(self._forgotten, ordered[REMEMBERED:])

    def stalled(self) -> dict[str, float]:
        """The seconds by which steps were slow for no known cause, by the category of time that holds them."""
        return _add_excess(self._forgotten, self.unexplained)

    def report(self) -> SlowStepReport:
        explained, between = tuple(self._explained.values()), None if self.concurrent else self.between_ns / 1e9
        return SlowStepReport(tuple(self.unexplained), explained, tuple(self.evaluated_after), between, self.concurrent)

    def _describe(self, step: Step, usual: int, usual_phases: dict[PhaseKey, float]) -> SlowStep:
        duration = step.end - step.start
        times = {**step.times, OTHER: duration - sum(step.times.values())}
        key = max(times, key=lambda each: times[each] - usual_phases.get(each, 0) * step.steps)
        stack, _, may_wait = self._note_stack(step.start, step.end)
        phase = key if isinstance(key, str) else key[0]
        return SlowStep(step.kind, step.number, duration / 1e9, usual / 1e9, phase, stack, may_wait=may_wait)

    def _note_stack(self, start: int, end: int) -> tuple[str | None, str, bool | None]:
        """The stack that was seen the longest, its phase, and whether it may be a wait for a device."""
        seen: Counter[tuple[str | None, str, bool | None]] = Counter()
        for each in list(self.samples):
            if start <= each.at <= end:
                seen[each.stack, each.phase, each.may_wait] += each.weight
        stack, phase, may_wait = max(seen, key=seen.__getitem__, default=(None, OTHER, None))
        self._settle_wait()
        self._wait = Wait(self.backlog) if may_wait and self.backlog.times else None
        return stack, phase, may_wait

    def _is_regular(self, slow: SlowStep) -> bool:
        """A third similar step at an even spacing explains the two before it."""
        alike = [
            each
            for each in self._lately
            if (each.kind, each.phase) == (slow.kind, slow.phase)
            and 1 / SLOW_FACTOR < each.excess_s / slow.excess_s < SLOW_FACTOR
        ][-2:]
        self._lately.append(slow)
        if len(alike) < 2:
            return False
        before, spacing = alike[1].number - alike[0].number, slow.number - alike[1].number
        if min(before, spacing) < 2 or abs(spacing - before) > max(1, spacing // 100):
            return False
        for each in [*filter(self.unexplained.__contains__, alike), slow]:
            self._explain(REGULAR, each, every=spacing)
        self.unexplained = [each for each in self.unexplained if each not in alike]
        return True

    def _explain(self, cause: str, slow: SlowStep, every: int | None = None) -> None:
        known = self._explained.get(cause) or ExplainedSteps(cause)
        latest = (*known.latest, replace(slow, stack=None))[-REMEMBERED:]
        totals = known.steps + 1, known.seconds + slow.excess_s
        self._explained[cause] = ExplainedSteps(cause, *totals, latest, every, slow.stack)

    def _history(self, cause: str) -> deque[float]:
        return self._earlier.setdefault(cause, deque(maxlen=EARLIER))


def _add_excess(seconds: dict[str, float], steps: list[SlowStep]) -> dict[str, float]:
    seconds = dict(seconds)
    for slow in steps:
        name = OTHER if slow.between else category(slow.kind, slow.phase)
        seconds[name] = seconds.get(name, 0) + slow.excess_s
    return seconds


def _is_slow(duration: int, usual: int) -> bool:
    return duration > max(SLOW_FACTOR * usual, usual + MARGIN_NS)


def _cause(phase: str, restarts: bool, follows_another_kind: bool) -> str:
    if phase in (CHECKPOINT, CHECKPOINT_LOAD, COMPILE):
        return phase
    if phase == DATA and restarts:
        return NEW_PASS
    return CHANGEOVER if follows_another_kind and phase in (DATA, COLLECTIVE) else ""
