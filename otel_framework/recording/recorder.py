"""The process's buffers and loops, one for each thread that runs one, and the numbering that they share."""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from otel_framework import diagnostics
from otel_framework.failure import Failure
from otel_framework.names import COMPILE, COMPUTE, EVAL, OTHER, TRAIN
from otel_framework.recording.event_buffer import EventBuffer
from otel_framework.recording.framework import Framework, Role
from otel_framework.recording.loop import Loop
from otel_framework.recording.step import Account, MemoryReader, Step, StepBoundaryTask, StepSink
from otel_framework.recording.timeline import BITS, EVERYTHING, IN_BACKWARD

TREND_SPACING = 10  # a reading each time that the run has grown by a tenth


class Position(NamedTuple):
    kind: str
    number: int
    phase: str


class ThreadPosition(NamedTuple):
    position: Position
    thread: int | None
    latest_entry: int


def _phase(loop: Loop) -> str:
    return next((frame.phase for frame in loop.stack[-1:]), OTHER)


class Recorder:
    def __init__(
        self,
        sink: StepSink,
        prepare: Callable[[], None],
        start: Callable[[], None],
        resolve_identity: Callable[[], None],
    ) -> None:
        """`prepare` runs before the first clock read, `start` at the first record, `resolve_identity` at step 0."""
        self.sink = sink
        self._prepare, self._start, self._resolve_identity = prepare, start, resolve_identity
        self._lock = threading.RLock()
        self._buffers: dict[threading.Thread, EventBuffer] = {}
        self.has_trained = False
        self.runs_steps = False
        self.eager = False  # follow each entry at once, since API calls are capped step by step
        self.explicit = False  # step() has been used, so nothing is inferred any more
        self.latest_kind: str | None = None
        self.latest_framework: str | None = None
        self.boundary_task: StepBoundaryTask | None = None
        self.failed: Step | None = None  # the latest step that an exception ended
        self.upcoming = {TRAIN: 0, EVAL: 0}
        self.frameworks = frameworks.values()
        self.memory_reader: MemoryReader | None = None
        self._counted = {TRAIN: 0, EVAL: 0}
        self._trend_due = 0

    def ensure_started(self) -> None:
        if not self.runs_steps:
            self.runs_steps = True
            self._start()

    def claim(self, kind: str, number: int | None, count: int = 1) -> int:
        with self._lock:
            if number is None:
                number = self.upcoming[kind]
            self.upcoming[kind] = number + count
        return number

    def unclaim(self, step: Step) -> None:
        with self._lock:
            if step.number == self.upcoming[step.kind] - 1:
                self.upcoming[step.kind] -= 1

    def count(self, step: Step, live: bool) -> None:
        if step.number is None:
            step.number = self.claim(step.kind, None, step.count)
        step.counted = True
        self.latest_kind, self.latest_framework = step.kind, step.framework
        if (boundary_task := self.boundary_task) is not None:
            boundary_task.counted(step, live)
        if not self.has_trained and step.kind == TRAIN:
            self.has_trained = True
            self._resolve_identity()
        self.sink.count(step)
        self._counted[step.kind] += step.count
        if live and (self.sink.until_watched(step.kind, step.number) <= 1 or self.until_trend() <= 0):
            trained = self._counted[TRAIN] if step.kind == TRAIN else None
            if trained:
                self._trend_due = trained + 1 + trained // TREND_SPACING
            trained = None if boundary_task else trained  # a profiler's records are no leak
            self._measure(lambda memory_reader: memory_reader.read_for(step, sum(self._counted.values()), trained))

    def close(self, step: Step) -> None:
        if step.memory is None and self.memory_reader is not None:
            step.memory = self.memory_reader.recent()
        self.sink.close(step)

    def note_failure(self, step: Step, failure: Failure) -> None:
        if step.out_of_memory is None and failure.out_of_memory:
            step.out_of_memory = self._measure(lambda memory_reader: memory_reader.out_of_memory())

    def _measure(self, read: Callable[[MemoryReader], Any]) -> Any:
        try:
            return None if self.memory_reader is None else read(self.memory_reader)
        except Exception as error:
            diagnostics.report_bug("reading memory", error)
            self.memory_reader = None
            return None

    def until_watched(self, offset: int) -> int:
        """Counted from so many steps after the next."""
        kind = self.latest_kind or TRAIN
        return self.sink.until_watched(kind, self.upcoming[kind] + offset)

    def until_trend(self) -> float:
        """Steps before memory should be read again, so that even a short run has a trend."""
        return self._trend_due - self._counted[TRAIN] if self.latest_kind == TRAIN else math.inf

    def count_repeats(self, step: Step, durations: list[int], phases: dict[Account, list[int]]) -> int:
        with self._lock:
            taken = self.sink.repeats(step, self.upcoming[step.kind], durations, phases)
            self.upcoming[step.kind] += taken
            self._counted[step.kind] += taken
        return taken

    def bind(self, subject: object) -> EventBuffer | None:
        """The buffer for a thread that has none yet, or None if the thread records nothing."""
        roles = {framework.role(subject) for framework in list(frameworks.values())}
        if Role.SILENT in roles:
            local.buffer = _SILENT
            return None
        if Role.BACKWARD in roles:  # borrowed call by call, since the thread serves whoever runs backward
            return next(
                (buffer for buffer in list(self._buffers.values()) if buffer.suppressed_hooks & IN_BACKWARD), None
            )
        self._prepare()
        local.buffer = self._buffers[threading.current_thread()] = buffer = EventBuffer(Loop(self))
        return buffer

    def progress(self) -> tuple[int, ...]:
        return tuple(self._counted.values())

    def latest_entry(self) -> int:
        return max((buffer.latest_entry() for buffer in list(self._buffers.values())), default=0)

    def position(self) -> Position | None:
        """Where the job is: in the calling thread's step, or else in the newest one that runs a model."""
        return found.position if (found := self._in_a_step()) else None

    def thread_position(self) -> ThreadPosition | None:
        """Likewise, but also between marked steps. None before training, and while a notebook is idle."""
        if (found := self._in_a_step()) or (kind := self.latest_kind) is None:
            return found
        between = Position(kind, self.upcoming[kind] - 1, OTHER)
        threads = [
            ThreadPosition(between._replace(phase=_phase(buffer.loop)), thread.ident, buffer.latest_entry())
            for thread, buffer in list(self._buffers.items())
            if buffer.loop.has_counted and buffer.latest_entry() != buffer.loop.finished_at and thread.is_alive()
        ]
        return max(threads, key=lambda each: each.latest_entry, default=None)

    def _in_a_step(self) -> ThreadPosition | None:
        found, newest = None, -1
        for thread, buffer in list(self._buffers.items()):
            if buffer.entries:
                buffer.drain_if_safe()
            loop, mine = buffer.loop, thread is threading.current_thread()
            if buffer.held is not None and not loop.declared and (loop.has_counted or self.latest_kind is None):
                kind, phase = (
                    self.latest_kind or TRAIN,
                    COMPUTE if ~buffer.suppressed_hooks & BITS[COMPILE] else COMPILE,
                )
                return ThreadPosition(Position(kind, self.upcoming[kind], phase), thread.ident, buffer.latest_entry())
            step, where = loop.draft or loop.last, loop.position()
            if step is None or where is None or not (mine or self._runs_steps(loop)):
                continue
            here = ThreadPosition(Position(*where, _phase(loop)), thread.ident, buffer.latest_entry())
            if mine:
                return here
            if step.end > newest:
                found, newest = here, step.end
        return found

    @staticmethod
    def _runs_steps(loop: Loop) -> bool:
        draft = loop.draft
        return loop.has_counted or loop.declared or (draft is not None and draft.framework is not None)

    def drain(self) -> None:
        """Bring every loop up to date, and finish those whose threads have ended."""
        for thread, buffer in list(self._buffers.items()):
            # The main thread passes for dead during the exit handlers, before its exception has been seen.
            if thread.is_alive() or thread is threading.main_thread():
                buffer.drain_in_background()
            elif self._buffers.pop(thread, None) is not None:
                buffer.finish()

    def drain_now(self) -> None:
        """Have the loops see the errand now, and not at the end of their batches."""
        for buffer in list(self._buffers.values()):
            if buffer.flush_threshold:
                buffer.drain()

    def note_profiler_delay(self) -> None:
        """The steps in hand will take longer for a profiler's starting or stopping."""
        for buffer in list(self._buffers.values()):
            for step in filter(None, (buffer.loop.last, buffer.loop.draft)):
                step.profiler_delayed = True

    def finish(self, failure: Failure | None, at: int) -> Position | None:
        """The job is ending. `failure` is what ended the calling thread. Returns where the job had got to."""
        position, failed = self.position(), self.failed
        # step() has closed its step by the time that the exception ends the job.
        if failed and failed.failure and failure and str(failed.failure) == str(failure):
            position = position or Position(failed.kind, failed.number or 0, OTHER)
        for thread in list(self._buffers):
            if (buffer := self._buffers.pop(thread, None)) is not None:
                buffer.live = False
                buffer.finish(failure if thread is threading.current_thread() else None, at)
        return position


class _NoBuffer:
    live = False

    def __init__(self, suppressed_hooks: int) -> None:
        self.suppressed_hooks = suppressed_hooks


_UNBOUND = _NoBuffer(0)
_SILENT = _NoBuffer(EVERYTHING)


class Seen:
    bits = 0  # of the hooks that have fired inside the current compiled call


class _Local(threading.local):
    def __init__(self) -> None:
        self.buffer: EventBuffer | _NoBuffer = _UNBOUND
        self.seen = Seen()


local = _Local()
frameworks: dict[str, Framework] = {}
active: Recorder | None = None


def activate(recorder: Recorder | None) -> None:
    global active
    active = recorder
    local.buffer = _UNBOUND


def current_buffer(subject: object = None) -> EventBuffer | None:
    """The calling thread's buffer; None when nothing is being recorded."""
    buffer = local.buffer
    if active is None or buffer is _SILENT:
        return None
    return buffer if isinstance(buffer, EventBuffer) and buffer.live else active.bind(subject)
