"""Looks at the loop a few times a second: samples its stack while a step is overdue, and notices a hang."""

from time import perf_counter_ns

from otel_framework.names import COMPILE
from otel_framework.pipeline import events
from otel_framework.pipeline.aggregator import StepAggregator
from otel_framework.recording.recorder import Recorder
from otel_framework.runs.layout import Stall
from otel_framework.stacks import stack_of

PERIOD_SECONDS = 0.25
OVERDUE_NS, OVERDUE_FACTOR = 2 * 10**8, 2
SAMPLE_SPACING = 20  # a sample each time that the wait has grown by a twentieth
LEAST_HANG_SECONDS = 120
COMPILE_FACTOR = 10
EVENTS = 200  # so that a job that keeps stalling does not crowd out the others


class Watchdog:
    def __init__(self, recorder: Recorder, aggregator: StepAggregator, hang_seconds: float | None) -> None:
        self.standstill: Stall | None = None
        self.hang_seconds = hang_seconds or LEAST_HANG_SECONDS
        self._recorder, self._aggregator, self._chosen = recorder, aggregator, hang_seconds
        self._progress: tuple[int, ...] = ()
        self._progressed = self._looked = self._sampled = perf_counter_ns()
        self._stack = ""
        self._hang: Stall | None = None  # outlasts the unwinding of an exception, which passes for progress
        self.has_hung = self._stopped = False
        self._events_left = EVENTS

    @property
    def hung(self) -> bool:
        return self.standstill is not None and self.standstill.hung

    def watch(self) -> list[events.Event]:
        """Take a look. Returns the news that a hang has begun or ended."""
        was_hung = self.hung
        self._look()
        if self.hung == was_hung or not self._events_left:
            return []
        self._events_left -= 1
        return [events.hang(self.standstill) if self.standstill and self.hung else events.run_resumed()]

    def stop(self, *, broken_off: bool) -> None:
        """A job that an error or Ctrl-C has ended keeps its hang, if it has made no step since."""
        self._stopped = True
        self.standstill = self._hang if broken_off and self._recorder.progress() == self._progress else None

    def _look(self) -> None:
        recorder, now = self._recorder, perf_counter_ns()
        unwatched, self._looked = now - self._looked, now
        # Steps are counted in batches, and bringing a busy loop up to date would cost more than all the rest.
        if self._has_progressed(now) or (now - self._progressed < 10**9 and now - recorder.latest_entry() < OVERDUE_NS):
            self.standstill = None
            return
        found = recorder.thread_position()
        if self._has_progressed(now) or found is None:
            self.standstill = None
            return
        usual, longest = self._aggregator.pace()
        quiet = now - found.latest_entry
        overdue = max(quiet, now - self._progressed)
        if overdue < max(OVERDUE_NS, OVERDUE_FACTOR * usual) and quiet < self.hang_seconds * 1e9:
            self.standstill = None
            return
        if (since := now - self._sampled) > min(overdue, self.hang_seconds * 1e9) / SAMPLE_SPACING:
            self._sampled, self._stack = now, stack_of(found.thread)
            self._aggregator.slow_steps.samples.append((now, min(since, overdue), self._stack, found.position.phase))
        self.hang_seconds = self._chosen or max(LEAST_HANG_SECONDS, 10 * usual / 1e9, 2 * longest / 1e9)
        limit = self.hang_seconds * (COMPILE_FACTOR if found.position.phase == COMPILE and not self._chosen else 1)
        # After a SIGSTOP or a suspend, the loop has not had its turn yet.
        hung = quiet > limit * 1e9 and (self.hung or unwatched < limit * 1e9)
        if not self._stopped:
            self.has_hung |= hung
            self.standstill = Stall(hung, quiet / 1e9, *found.position, self._stack or None)
            self._hang = self.standstill if hung else self._hang

    def _has_progressed(self, now: int) -> bool:
        before, self._progress = self._progress, self._recorder.progress()
        if before != self._progress:
            self._progressed, self._hang = now, None
        return before != self._progress
