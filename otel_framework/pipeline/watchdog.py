"""Looks at the loop a few times a second: samples its stack while a step is overdue, and notices a hang.

It has a thread of its own, and touches no disk, device or callback of the job's.
"""

import threading
from collections.abc import Callable
from time import perf_counter_ns

from otel_framework.diagnostics import guard
from otel_framework.names import COMPILE
from otel_framework.pipeline.aggregator import StepAggregator
from otel_framework.pipeline.background import start_thread
from otel_framework.pipeline.slow_steps import StackSample
from otel_framework.recording.recorder import Recorder
from otel_framework.snapshot.steps import Stall
from otel_framework.stacks import stack_of

PERIOD_SECONDS = 0.25
OVERDUE_NS, OVERDUE_FACTOR = 2 * 10**8, 2
SAMPLE_SPACING = 20  # a sample each time that the wait has grown by a twentieth
LEAST_HANG_SECONDS = 120
COMPILE_FACTOR = 10


class Watchdog:
    def __init__(
        self,
        recorder: Recorder,
        aggregator: StepAggregator,
        hang_seconds: float | None,
        on_change: Callable[[], None],
        clock: Callable[[], int] = perf_counter_ns,
    ) -> None:
        """`on_change` is called as a hang begins or ends. `clock` is the one that the hooks read."""
        self.stall: Stall | None = None
        self.hang_seconds = hang_seconds or LEAST_HANG_SECONDS
        self._recorder, self._aggregator, self._chosen = recorder, aggregator, hang_seconds
        self._on_change, self._clock = on_change, clock
        self._progress: tuple[int, ...] = ()
        self._progressed = self._checked = self._sampled = clock()
        self._stack = ""
        self._hang: Stall | None = None  # outlasts the unwinding of an exception, which looks like progress
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()

    @property
    def hung(self) -> bool:
        return self.stall is not None and self.stall.hung

    def start(self) -> None:
        def run() -> None:
            while not self._stopped.wait(PERIOD_SECONDS):
                with guard("watching the loop"):
                    self.check()

        self._thread = self._thread or start_thread("watchdog", run)

    def check(self) -> None:
        was_hung, stall = self.hung, self._find_stall()
        with self._lock:
            if self._stopped.is_set():
                return
            self.stall = stall
            self._hang = stall if self.hung else self._hang
        if self.hung != was_hung:
            self._on_change()

    def stop(self, *, broken_off: bool) -> None:
        """A job that an error or Ctrl-C has ended keeps its hang, if it has made no step since."""
        with self._lock:
            self._stopped.set()
            self.stall = self._hang if broken_off and self._recorder.progress() == self._progress else None

    def _find_stall(self) -> Stall | None:
        recorder, now = self._recorder, self._clock()
        unwatched, self._checked = now - self._checked, now
        # Steps are counted in batches, and bringing a busy loop up to date would cost more than all the rest.
        if self._has_progressed(now) or (now - self._progressed < 10**9 and now - recorder.latest_entry() < OVERDUE_NS):
            return None
        found = recorder.thread_position()
        if self._has_progressed(now) or found is None:
            return None
        at, (usual, longest) = found.position, self._aggregator.usual_and_longest()
        quiet = now - found.latest_entry
        overdue = max(quiet, now - self._progressed)
        if overdue < max(OVERDUE_NS, OVERDUE_FACTOR * usual) and quiet < self.hang_seconds * 1e9:
            return None
        if (since := now - self._sampled) > min(overdue, self.hang_seconds * 1e9) / SAMPLE_SPACING:
            self._sampled, self._stack = now, stack_of(found.thread)
            self._aggregator.slow_steps.samples.append(StackSample(now, min(since, overdue), self._stack, at.phase))
        self.hang_seconds = self._chosen or max(LEAST_HANG_SECONDS, 10 * usual / 1e9, 2 * longest / 1e9)
        limit = self.hang_seconds * (COMPILE_FACTOR if at.phase == COMPILE and not self._chosen else 1)
        # After a SIGSTOP or a suspend, the loop has not had its turn yet.
        hung = quiet > limit * 1e9 and (self.hung or unwatched < limit * 1e9)
        return Stall(hung, quiet / 1e9, at.kind, at.number, at.phase, self._stack or None)

    def _has_progressed(self, now: int) -> bool:
        before, self._progress = self._progress, self._recorder.progress()
        if before != self._progress:
            self._progressed, self._hang = now, None
        return before != self._progress
