"""Adds every step to the totals and queues the kept ones.

It runs on whichever thread is following the buffer. No queue stands between a step and the totals, so they are
exact whatever the load.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import sub
from time import perf_counter_ns
from typing import Any

from otel_framework.names import COMPILE, EVAL, OTHER, TRAIN
from otel_framework.pipeline.histogram import PHASE_BOUNDS, STEP_BOUNDS, Histogram
from otel_framework.pipeline.keep import KeepRule
from otel_framework.pipeline.slow_steps import SlowStepClassifier
from otel_framework.pipeline.time_series import StepTimeSeries
from otel_framework.recording.step import CALLS_OUTSIDE_STEPS, Account, ApiCall, OutsideSteps, Span, Step
from otel_framework.runs.layout import SlowStep

QUEUED_SPANS = 30_000
STEP_WEIGHT = 4  # a step's own memory, in spans
PHASE_NAMES = 48
COMPILED_NAMES = 4096
UNSORTED_STEPS = 256
BEFORE_FAILURE = 10
DEVICE_WAIT_NS = 10**9  # and twice the step's own time, for its device times to be read


@dataclass(slots=True)
class KindAggregate:
    """The totals of one kind of step."""

    steps: int = 0
    samples: int = 0
    duration: Histogram = field(default_factory=lambda: Histogram(STEP_BOUNDS))
    phases: dict[Account, Histogram] = field(default_factory=lambda: {OTHER: Histogram(PHASE_BOUNDS)})
    on_device: dict[Account, Histogram] = field(default_factory=dict)  # of the watched steps
    compiled: set[str] = field(default_factory=set)
    recompiles: dict[str, Histogram] = field(default_factory=dict)

    def usual_phases(self) -> dict[Account, float]:
        return {account: (each.total + sum(each.waiting)) / (self.steps or 1) for account, each in self.phases.items()}


class StepAggregator:
    def __init__(self, keep: str) -> None:
        self.version = 0  # changes with the totals
        self._keep = keep
        self._lock = threading.RLock()  # re-entrant for a signal handler that saves a checkpoint
        self.slow_steps, self._time_series = SlowStepClassifier(), StepTimeSeries()
        self._aggregates = {TRAIN: KindAggregate(duration=self._time_series), EVAL: KindAggregate()}
        self._rules = {TRAIN: KeepRule(), EVAL: KeepRule()}
        self._dropped: Counter[str] = Counter()
        self._queue: deque[Step | OutsideSteps] = deque()
        self._queued = 0
        self._outside_calls_left = CALLS_OUTSIDE_STEPS
        self._newest: dict[str, Step] = {}
        self._recent: deque[Step | Callable[[int], list[Step]]] = deque(maxlen=BEFORE_FAILURE + 1)

    def count(self, step: Step) -> None:
        with self._lock:
            aggregate = self._aggregates[step.kind]
            if self._time_series.first is None and step.kind == TRAIN:
                self._time_series.first = step.number
            aggregate.steps += step.count
            aggregate.samples += step.samples
            self.version += 1

    def close(self, step: Step) -> None:
        duration = step.end - step.start
        with self._lock:
            aggregate, rule = self._aggregates[step.kind], self._rules[step.kind]
            self.slow_steps.close(step, rule.usual, aggregate.usual_phases)
            if step.counted:
                self._add(aggregate, step, duration)
            reason = rule.reason(step, duration)
            if self._keep != "none":
                self._newest[step.kind] = step
                self._recent.append(step)
                if step.profiled:
                    self._enqueue_step(step, "profiled", force=True)
                elif reason or self._keep == "all":
                    self._enqueue_step(step, "all" if self._keep == "all" else reason)
            elif step.profiled:
                step.exported = []

    def skipped(self, rebuild: Callable[[int], list[Step]]) -> None:
        with self._lock:
            self._recent.append(rebuild)

    def pace(self) -> tuple[int, int]:
        """The usual step, and the longest."""
        with self._lock:
            durations = (aggregate.duration for aggregate in self._aggregates.values())
            return max(rule.usual for rule in self._rules.values()), max(max([h.most, *h.waiting]) for h in durations)

    def describe(self) -> dict[str, Any]:
        """For `process.json`."""
        with self._lock:
            return {**self.slow_steps.describe(), "course": self._time_series.describe()}

    def new_slow_steps(self) -> list[SlowStep]:
        with self._lock:
            news, self.slow_steps.news = self.slow_steps.news, []
            return news

    def until_watched(self, kind: str, number: int) -> int:
        return 0 if self._keep == "all" else self._rules[kind].until_watched(number)

    def timed(self, step: Step, device_times: dict[Account, int]) -> None:
        if not step.counted or not step.number or COMPILE in step.times:  # warm-up would weigh too much among so few
            return
        with self._lock:
            aggregate = self._aggregates[step.kind]
            for account in device_times.keys() & aggregate.phases.keys():
                histogram = aggregate.on_device.setdefault(account, Histogram(PHASE_BOUNDS))
                histogram.waiting.append(max(0, device_times[account]))
                histogram.flush()
            self.version += 1

    def _add(self, aggregate: KindAggregate, step: Step, duration: int) -> None:
        rest, parts = duration, [(aggregate.duration, duration)]
        for account, time in step.times.items():
            if (histogram := aggregate.phases.get(account) or self._new_phase(aggregate, account)) is not None:
                parts.append((histogram, time))
                rest -= time
        parts.append((aggregate.phases[OTHER], rest if rest > 0 else 0))
        for histogram, time in parts:
            if step.count == 1:
                histogram.waiting.append(time)
            else:
                each, left = divmod(time, step.count)
                histogram.waiting += [each + left] + [each] * (step.count - 1)
        if COMPILE in step.times:
            self._add_compilations(aggregate, step)
        self._added(aggregate)

    def _add_compilations(self, aggregate: KindAggregate, step: Step) -> None:
        spent: Counter[str] = Counter()
        for phase, start, end, _, target, _ in step.spans:
            if phase == COMPILE and isinstance(target, str):
                spent[target] += end - start
        for target, time in spent.items():
            if target not in aggregate.compiled:
                if len(aggregate.compiled) < COMPILED_NAMES:
                    aggregate.compiled.add(target)
            elif target in aggregate.recompiles or len(aggregate.recompiles) < PHASE_NAMES:
                histogram = aggregate.recompiles.setdefault(target, Histogram(PHASE_BOUNDS))
                histogram.waiting.append(time)
                histogram.flush()
            else:
                self.drop("phase names")

    def repeats(self, step: Step, number: int, durations: list[int], phases: dict[Account, list[int]]) -> int:
        with self._lock:
            aggregate = self._aggregates[step.kind]
            if self._keep == "all" or not phases.keys() <= aggregate.phases.keys():
                return 0
            durations = durations[: self._rules[step.kind].count_unkept(number, durations)]
            taken, rest = len(durations), durations
            aggregate.steps += taken
            aggregate.samples += taken * step.samples
            aggregate.duration.waiting += durations
            for account, times in phases.items():
                aggregate.phases[account].waiting += times[:taken]
                rest = list(map(sub, rest, times))
            aggregate.phases[OTHER].waiting += rest
            self._added(aggregate)
            return taken

    def _new_phase(self, aggregate: KindAggregate, account: Account) -> Histogram | None:
        if len(aggregate.phases) > PHASE_NAMES:
            self.drop("phase names")
            return None
        return aggregate.phases.setdefault(account, Histogram(PHASE_BOUNDS))

    def _added(self, aggregate: KindAggregate) -> None:
        self.version += 1
        if len(aggregate.duration.waiting) >= UNSORTED_STEPS:
            for histogram in (aggregate.duration, *aggregate.phases.values()):
                histogram.flush()

    def outside_steps(self, spans: list[Span], calls: Sequence[ApiCall] = (), dropped_calls: int = 0) -> None:
        if self._keep != "none":
            with self._lock:
                taken = calls[: self._outside_calls_left]
                self._outside_calls_left -= len(taken)
                self.drop("calls outside steps", dropped_calls + len(calls) - len(taken))
                if spans or taken:
                    self._enqueue(OutsideSteps(spans, taken), len(spans) + len(taken))

    def keep_last(self, *, failed: bool = False) -> None:
        """Keep the newest step of each kind, even if the queue is full; if the job has failed, those before too."""
        with self._lock:
            self.slow_steps.end()
            if failed and self._keep != "none":
                rebuilt = ([each] if isinstance(each, Step) else each(BEFORE_FAILURE) for each in self._recent)
                for step in [step for steps in rebuilt for step in steps if not step.failure][-BEFORE_FAILURE:]:
                    if not step.kept and step is not self._newest.get(step.kind):
                        self._enqueue_step(step, "before_failure", force=True)
            self._recent.clear()
            while self._newest:
                _, step = self._newest.popitem()
                if not step.kept:
                    self._enqueue_step(step, "last", force=True)

    def reset_limits(self) -> None:
        """Unrelated work follows, such as the next test."""
        with self._lock:
            self._rules = {TRAIN: KeepRule(), EVAL: KeepRule()}
            self._outside_calls_left = CALLS_OUTSIDE_STEPS

    def _enqueue_step(self, step: Step, reason: str, *, force: bool = False) -> None:
        step.kept = "failed" if step.failure else reason
        if not self._enqueue(step, len(step.spans) + len(step.calls) + 1, force=force):
            step.kept = ""
        elif step.dropped_spans:
            self.drop("spans in a step", step.dropped_spans)

    def _enqueue(self, item: Step | OutsideSteps, spans: int, *, force: bool = False) -> bool:
        if self._queued > QUEUED_SPANS and not force:
            self.drop("step queue", spans)
            return False
        self._queued += _weight(item)
        self._queue.append(item)
        return True

    def take(self) -> Step | OutsideSteps | None:
        with self._lock:
            if not self._queue or _awaits_the_device(self._queue[0]):
                return None
            self._queued -= _weight(self._queue[0])
            return self._queue.popleft()

    def drop(self, reason: str, items: int = 1) -> None:
        if items:
            with self._lock:
                self._dropped[reason] += items
                self.version += 1

    def snapshot(self) -> tuple[dict[str, KindAggregate], dict[str, int]]:
        with self._lock:
            aggregates = {
                kind: replace(
                    aggregate,
                    duration=aggregate.duration.copy(),
                    phases={account: each.copy() for account, each in aggregate.phases.items()},
                    on_device={account: each.copy() for account, each in aggregate.on_device.items()},
                    recompiles={target: each.copy() for target, each in aggregate.recompiles.items()},
                )
                for kind, aggregate in self._aggregates.items()
            }
            return aggregates, dict(self._dropped)


def _awaits_the_device(item: Step | OutsideSteps) -> bool:
    if not isinstance(item, Step) or not item.marks:
        return False
    return perf_counter_ns() < item.end + DEVICE_WAIT_NS + 2 * (item.end - item.start)


def _weight(item: Step | OutsideSteps) -> int:
    return STEP_WEIGHT + len(item.spans) + len(item.calls)
