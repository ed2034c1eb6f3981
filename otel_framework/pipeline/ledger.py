"""Adds every step to the totals and queues the kept ones.

This runs on the training thread: a few additions cost less than a hand-over, and no queue stands between a step and
the totals, so they are exact whatever the load.
"""

import threading
from collections import Counter, deque
from dataclasses import dataclass, field, replace

from otel_framework.names import EVAL, OTHER, TRAIN
from otel_framework.pipeline.histogram import PHASE_BOUNDS, STEP_BOUNDS, Histogram
from otel_framework.pipeline.keep import KeepRule
from otel_framework.recording.step import Account, Span, Step

QUEUED_SPANS = 30_000
STEP_WEIGHT = 4  # a step's own memory, in spans
PHASE_NAMES = 48


@dataclass
class Tally:
    """The totals of one kind of step."""

    steps: int = 0
    samples: int = 0
    duration: Histogram = field(default_factory=lambda: Histogram(STEP_BOUNDS))
    phases: dict[Account, Histogram] = field(default_factory=lambda: {OTHER: Histogram(PHASE_BOUNDS)})


class Ledger:
    def __init__(self, keep: str) -> None:
        self.version = 0  # changes with the totals
        self._keep = keep
        self._lock = threading.RLock()  # re-entrant for a signal handler that saves a checkpoint
        self._tallies = {TRAIN: Tally(), EVAL: Tally()}
        self._rules = {TRAIN: KeepRule(), EVAL: KeepRule()}
        self._dropped: Counter[str] = Counter()
        self._queue: deque[Step | list[Span]] = deque()
        self._queued = 0
        self._newest: dict[str, Step] = {}

    def count(self, step: Step) -> None:
        with self._lock:
            tally = self._tallies[step.kind]
            tally.steps += 1
            tally.samples += step.samples
            self.version += 1

    def close(self, step: Step) -> None:
        duration = step.end - step.start
        with self._lock:
            if step.counted:
                self._add(self._tallies[step.kind], step, duration)
            if self._keep == "none":
                return
            self._newest[step.kind] = step
            reason = "all" if self._keep == "all" else self._rules[step.kind].reason(step, duration)
            if reason:
                self._enqueue_step(step, reason)

    def _add(self, tally: Tally, step: Step, duration: int) -> None:
        tally.duration.add(duration)
        phases = tally.phases
        for account, time in step.times.items():
            histogram = phases.get(account)
            if histogram is None:
                if len(phases) > PHASE_NAMES:
                    self.drop("phase names")
                    continue
                histogram = phases[account] = Histogram(PHASE_BOUNDS)
            histogram.add(time)
            duration -= time
        phases[OTHER].add(duration if duration > 0 else 0)
        self.version += 1

    def loose(self, spans: list[Span]) -> None:
        if self._keep != "none":
            with self._lock:
                self._enqueue(spans, len(spans))

    def keep_last(self) -> None:
        """Keep the newest step of each kind, even if the queue is full."""
        with self._lock:
            while self._newest:
                _, step = self._newest.popitem()
                if not step.kept:
                    self._enqueue_step(step, "last", force=True)

    def _enqueue_step(self, step: Step, reason: str, *, force: bool = False) -> None:
        step.kept = "failed" if step.failure else reason
        if not self._enqueue(step, len(step.spans) + 1, force=force):
            step.kept = ""
        elif step.dropped_spans:
            self.drop("spans in a step", step.dropped_spans)

    def _enqueue(self, item: Step | list[Span], spans: int, *, force: bool = False) -> bool:
        if self._queued > QUEUED_SPANS and not force:
            self.drop("step queue", spans)
            return False
        self._queued += _weight(item)
        self._queue.append(item)
        return True

    def take(self) -> Step | list[Span] | None:
        with self._lock:
            if not self._queue:
                return None
            self._queued -= _weight(self._queue[0])
            return self._queue.popleft()

    def drop(self, reason: str, items: int = 1) -> None:
        if items:
            with self._lock:
                self._dropped[reason] += items
                self.version += 1

    def snapshot(self) -> tuple[dict[str, Tally], dict[str, int]]:
        with self._lock:
            tallies = {
                kind: replace(
                    tally, duration=tally.duration.copy(), phases={a: h.copy() for a, h in tally.phases.items()}
                )
                for kind, tally in self._tallies.items()
            }
            return tallies, dict(self._dropped)


def _weight(item: Step | list[Span]) -> int:
    return STEP_WEIGHT + len(item.spans if isinstance(item, Step) else item)
