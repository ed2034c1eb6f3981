"""The process's journals and loops, one for each thread that runs one, and the numbering that they share."""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from otel_framework import diagnostics
from otel_framework.failure import Failure
from otel_framework.names import COMPILE, COMPUTE, EVAL, OTHER, TRAIN
from otel_framework.recording.framework import Framework, Role
from otel_framework.recording.journal import Journal
from otel_framework.recording.loop import Loop
from otel_framework.recording.step import Account, Errand, Gauges, Sink, Step
from otel_framework.recording.timeline import BITS, EVERYTHING, IN_BACKWARD

TREND_SPACING = 10  # a reading each time that the run has grown by a tenth


class Position(NamedTuple):
    kind: str
    number: int
    phase: str


class Whereabouts(NamedTuple):
    position: Position
    thread: int | None
    latest_entry: int


def _phase(loop: Loop) -> str:
    return next((frame.phase for frame in loop.stack[-1:]), OTHER)


class Recorder:
    def __init__(
        self, sink: Sink, prepare: Callable[[], None], start: Callable[[], None], settle: Callable[[], None]
    ) -> None:
        """`prepare` runs before a thread's first clock read, `start` at the first record, `settle` at step 0."""
        self.sink = sink
        self._prepare, self._start, self._settle = prepare, start, settle
        self._lock = threading.RLock()
        self._journals: dict[threading.Thread, Journal] = {}
        self.settled = False
        self.awake = False
        self.eager = False  # follow each entry at once, since API calls are capped step by step
        self.explicit = False  # step() has been used, so nothing is inferred any more
        self.latest_kind: str | None = None
        self.latest_framework: str | None = None
        self.errand: Errand | None = None
        self.failed: Step | None = None  # the latest step that an exception ended
        self.upcoming = {TRAIN: 0, EVAL: 0}
        self.frameworks = frameworks.values()
        self.gauges: Gauges | None = None
        self._counted = {TRAIN: 0, EVAL: 0}
        self._trend_due = 0

    def wake(self) -> None:
        if not self.awake:
            self.awake = True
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
        if (errand := self.errand) is not None:
            errand.counted(step, live)
        if not self.settled and step.kind == TRAIN:
            self.settled = True
            self._settle()
        self.sink.count(step)
        self._counted[step.kind] += step.count
        if live and (self.sink.until_watched(step.kind, step.number) <= 1 or self.until_trend() <= 0):
            trained = self._counted[TRAIN] if step.kind == TRAIN else None
            if trained:
                self._trend_due = trained + 1 + trained // TREND_SPACING
            trained = None if errand else trained  # a profiler's records are no leak
            self._measure(lambda gauges: gauges.read_for(step, sum(self._counted.values()), trained))

    def close(self, step: Step) -> None:
        if step.memory is None and self.gauges is not None:
            step.memory = self.gauges.recent()
        self.sink.close(step)

    def note_failure(self, step: Step, failure: Failure) -> None:
        if step.out_of_memory is None and failure.out_of_memory:
            step.out_of_memory = self._measure(lambda gauges: gauges.out_of_memory())

    def _measure(self, read: Callable[[Gauges], Any]) -> Any:
        try:
            return None if self.gauges is None else read(self.gauges)
        except Exception as error:
            diagnostics.report_bug("reading memory", error)
            self.gauges = None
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

    def bind(self, subject: object) -> Journal | None:
        """The journal for a thread that has none yet, or None if the thread records nothing."""
        roles = {framework.role(subject) for framework in list(frameworks.values())}
        if Role.SILENT in roles:
            local.journal = _SILENT
            return None
        if Role.BACKWARD in roles:  # borrowed call by call, since the thread serves whoever runs backward
            return next((journal for journal in list(self._journals.values()) if journal.covered & IN_BACKWARD), None)
        self._prepare()
        local.journal = self._journals[threading.current_thread()] = journal = Journal(Loop(self))
        return journal

    def progress(self) -> tuple[int, ...]:
        return tuple(self._counted.values())

    def latest_entry(self) -> int:
        return max((journal.latest_entry() for journal in list(self._journals.values())), default=0)

    def position(self) -> Position | None:
        """Where the job is: in the calling thread's step, or else in the newest one that runs a model."""
        return found.position if (found := self._in_a_step()) else None

    def whereabouts(self) -> Whereabouts | None:
        """Likewise, but also between marked steps. None before training, and while a notebook is idle."""
        if (found := self._in_a_step()) or (kind := self.latest_kind) is None:
            return found
        between = Position(kind, self.upcoming[kind] - 1, OTHER)
        threads = [
            Whereabouts(between._replace(phase=_phase(journal.loop)), thread.ident, journal.latest_entry())
            for thread, journal in list(self._journals.items())
            if journal.loop.has_counted and journal.latest_entry() != journal.loop.finished_at and thread.is_alive()
        ]
        return max(threads, key=lambda each: each.latest_entry, default=None)

    def _in_a_step(self) -> Whereabouts | None:
        found, newest = None, -1
        for thread, journal in list(self._journals.items()):
            if journal.entries:
                journal.catch_up()
            loop, mine = journal.loop, thread is threading.current_thread()
            if journal.held is not None and not loop.declared and (loop.has_counted or self.latest_kind is None):
                kind, phase = self.latest_kind or TRAIN, COMPUTE if ~journal.covered & BITS[COMPILE] else COMPILE
                return Whereabouts(Position(kind, self.upcoming[kind], phase), thread.ident, journal.latest_entry())
            step, where = loop.draft or loop.last, loop.position()
            if step is None or where is None or not (mine or self._runs_steps(loop)):
                continue
            here = Whereabouts(Position(*where, _phase(loop)), thread.ident, journal.latest_entry())
            if mine:
                return here
            if step.end > newest:
                found, newest = here, step.end
        return found

    @staticmethod
    def _runs_steps(loop: Loop) -> bool:
        draft = loop.draft
        return loop.has_counted or loop.declared or (draft is not None and draft.framework is not None)

    def follow(self) -> None:
        """Bring every loop up to date, and finish those whose threads have ended."""
        for thread, journal in list(self._journals.items()):
            # The main thread passes for dead during the exit handlers, before its exception has been seen.
            if thread.is_alive() or thread is threading.main_thread():
                journal.tidy()
            elif self._journals.pop(thread, None) is not None:
                journal.finish()

    def hasten(self) -> None:
        """Have the loops see the errand now, and not at the end of their batches."""
        for journal in list(self._journals.values()):
            if journal.patience:
                journal.follow()

    def hold_up(self) -> None:
        """The steps in hand will take longer for a profiler's starting or stopping."""
        for journal in list(self._journals.values()):
            for step in filter(None, (journal.loop.last, journal.loop.draft)):
                step.held_up = True

    def finish(self, failure: Failure | None, at: int) -> Position | None:
        """The job is ending. `failure` is what ended the calling thread. Returns where the job had got to."""
        position, failed = self.position(), self.failed
        # step() has closed its step by the time that the exception ends the job.
        if failed and failed.failure and failure and str(failed.failure) == str(failure):
            position = position or Position(failed.kind, failed.number or 0, OTHER)
        for thread in list(self._journals):
            if (journal := self._journals.pop(thread, None)) is not None:
                journal.live = False
                journal.finish(failure if thread is threading.current_thread() else None, at)
        return position


class _NoJournal:
    live = False

    def __init__(self, covered: int) -> None:
        self.covered = covered


_UNBOUND = _NoJournal(0)
_SILENT = _NoJournal(EVERYTHING)


class Seen:
    bits = 0  # of the hooks that have fired inside the current compiled call


class _Local(threading.local):
    def __init__(self) -> None:
        self.journal: Journal | _NoJournal = _UNBOUND
        self.seen = Seen()


local = _Local()
frameworks: dict[str, Framework] = {}
active: Recorder | None = None


def activate(recorder: Recorder | None) -> None:
    global active
    active = recorder
    local.journal = _UNBOUND


def current_journal(subject: object = None) -> Journal | None:
    """The calling thread's journal; None when nothing is being recorded."""
    journal = local.journal
    if active is None or journal is _SILENT:
        return None
    return journal if isinstance(journal, Journal) and journal.live else active.bind(subject)
