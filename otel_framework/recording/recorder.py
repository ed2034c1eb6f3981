"""The process's loops, one for each thread that runs one, and the numbering that they share."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from otel_framework.failure import Failure
from otel_framework.names import BACKWARD, EVAL, OTHER, TRAIN
from otel_framework.recording.framework import Framework, Role
from otel_framework.recording.loop import Loop
from otel_framework.recording.step import Sink, Step
from otel_framework.recording.timeline import EVERYTHING


class Position(NamedTuple):
    kind: str
    number: int
    phase: str


class Recorder:
    def __init__(
        self, sink: Sink, prepare: Callable[[], None], start: Callable[[], None], settle: Callable[[], None]
    ) -> None:
        """`prepare` runs before a thread's first clock read, `start` at the first record, `settle` at step 0."""
        self.sink = sink
        self._prepare, self._start, self._settle = prepare, start, settle
        self._lock = threading.RLock()
        self._loops: dict[threading.Thread, Loop] = {}
        self._settled = False
        self.awake = False
        self.explicit = False  # step() has been used, so nothing is inferred any more
        self.latest_kind: str | None = None
        self.upcoming = {TRAIN: 0, EVAL: 0}

    def wake(self) -> None:
        if not self.awake:
            self.awake = True
            self._start()

    def claim(self, kind: str, number: int | None) -> int:
        with self._lock:
            if number is None:
                number = self.upcoming[kind]
            self.upcoming[kind] = number + 1
        return number

    def unclaim(self, step: Step) -> None:
        with self._lock:
            if step.number == self.upcoming[step.kind] - 1:
                self.upcoming[step.kind] -= 1

    def count(self, step: Step) -> None:
        if step.number is None:
            step.number = self.claim(step.kind, None)
        step.counted = True
        self.latest_kind = step.kind
        if not self._settled and step.kind == TRAIN:
            self._settled = True
            self._settle()
        self.sink.count(step)

    def bind(self, subject: object) -> Loop | None:
        """The loop for a thread that has none yet, or None if the thread records nothing."""
        roles = {framework.role(subject) for framework in frameworks.values()}
        if Role.SILENT in roles:
            local.loop = _SILENT
            return None
        if Role.BACKWARD in roles:  # borrowed call by call, since the thread serves whoever runs backward
            return next((loop for loop in self.loops() if any(f.phase == BACKWARD for f in loop.stack[:])), None)
        self._prepare()
        local.loop = self._loops[threading.current_thread()] = loop = Loop(self)
        return loop

    def loops(self) -> list[Loop]:
        return list(self._loops.values())

    def position(self) -> Position | None:
        """Where the job is: in the calling thread's step, or else in the newest one that runs a model."""
        mine = self._loops.get(threading.current_thread())
        found, newest = None, -1
        for loop in self.loops():
            step, where = loop.draft or loop.last, loop.position()
            if step is None or where is None or not (loop is mine or self._runs_steps(loop)):
                continue
            position = Position(*where, next((frame.phase for frame in loop.stack[-1:]), OTHER))
            if loop is mine:
                return position
            if step.end > newest:
                found, newest = position, step.end
        return found

    @staticmethod
    def _runs_steps(loop: Loop) -> bool:
        draft = loop.draft
        return loop.has_counted or loop.declared or (draft is not None and draft.framework is not None)

    def finish_dead_threads(self) -> None:
        for thread in list(self._loops):
            if not thread.is_alive() and (loop := self._loops.pop(thread, None)) is not None:
                loop.finish()

    def finish(self, failure: Failure | None, at: int) -> None:
        """The job is ending. `failure` is what ended the calling thread."""
        for thread in list(self._loops):
            if (loop := self._loops.pop(thread, None)) is not None:
                loop.finish(failure if thread is threading.current_thread() else None, at)


class _NoLoop:
    def __init__(self, covered: int) -> None:
        self.covered = covered


_UNBOUND = _NoLoop(0)
_SILENT = _NoLoop(EVERYTHING)


class _Local(threading.local):
    loop: Loop | _NoLoop = _UNBOUND


local = _Local()
frameworks: dict[str, Framework] = {}
active: Recorder | None = None


def activate(recorder: Recorder | None) -> None:
    global active
    active = recorder
    local.loop = _UNBOUND


def current_loop(subject: object = None) -> Loop | None:
    """The calling thread's loop; None when nothing is being recorded."""
    loop = local.loop
    if active is None or loop is _SILENT:
        return None
    if isinstance(loop, Loop) and loop.recorder is active:
        return loop
    return active.bind(subject)
