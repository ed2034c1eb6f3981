"""`step()` and `phase()`. Until the job is instrumented they do nothing, so a library may use them freely."""

import functools
import numbers
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

from otel_framework import diagnostics
from otel_framework.failure import Failure
from otel_framework.names import DATA, EVAL, TRAIN
from otel_framework.recording import recorder
from otel_framework.recording.event_buffer import Entry, EventBuffer
from otel_framework.recording.framework import BaseFramework, frameworks
from otel_framework.recording.loop import Loop
from otel_framework.recording.timeline import BITS, SUPPRESSES

F = TypeVar("F", bound=Callable[..., Any])

PHASE_NAME_CHARS = 100


def _never() -> bool:
    return False  # not `bool`, whose call without an argument crashes one of the bytecode compilers


_compiling: Callable[[], bool] = _never


class _Marker:
    """Keeps no state of its own, so one marker can be entered again, from any thread."""

    def __enter__(self) -> None:
        if not _compiling() and recorder.active is not None:
            _enter(self)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not _compiling() and recorder.active is not None:
            _exit(self, error)

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def marked(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return cast(F, marked)

    def _begin(self, buffer: EventBuffer) -> object:
        """Start the block. What it returns goes to `_end`, unless that is None."""
        raise NotImplementedError

    def _end(self, buffer: EventBuffer, token: Any, failure: Failure | None, happened: bool) -> None:
        raise NotImplementedError


def _enter(marker: _Marker) -> None:
    try:
        if (buffer := recorder.current_buffer()) is not None:
            tracing = any(framework.tracing() for framework in frameworks.values())
            buffer.blocks.append((marker, None if tracing else marker._begin(buffer)))
    except Exception as error:
        diagnostics.report_bug("entering a marked block", error)


def _exit(marker: _Marker, raised: BaseException | None) -> None:
    try:
        if (buffer := recorder.current_buffer()) is None:
            return
        # Generators can leave blocks in another order than they entered them.
        for index in reversed(range(len(buffer.blocks))):
            if buffer.blocks[index][0] is marker:
                _, token = buffer.blocks.pop(index)
                if token is not None:
                    marker._end(buffer, token, _failure(raised), raised is None)
                return
    except Exception as error:
        diagnostics.report_bug("leaving a marked block", error)


def _failure(raised: BaseException | None) -> Failure | None:
    orderly = isinstance(raised, StopIteration | GeneratorExit) or (isinstance(raised, SystemExit) and not raised.code)
    return None if raised is None or orderly else Failure.of(raised)


class _Step(_Marker):
    def __init__(self, number: int | None, kind: str) -> None:
        self._number, self._kind = number, kind

    def _begin(self, buffer: EventBuffer) -> object:
        if buffer.in_step:
            return None
        number, kind = self._number, self._kind
        if kind not in (TRAIN, EVAL):
            diagnostics.warn_once("step kind", f"step(kind={kind!r:.40}) is not 'train' or 'eval'; using 'train'")
            kind = TRAIN
        buffer.in_step = True
        buffer.write(Loop.declare, kind, None if number is None else _step_number(number))
        return True

    def _end(self, buffer: EventBuffer, token: Any, failure: Failure | None, happened: bool) -> None:
        buffer.in_step = False
        buffer.write(Loop.end_declared, failure, happened)
        if failure is not None:
            buffer.drain()  # if memory ran out, it must be read before the job frees it


def _step_number(number: Any) -> int | None:
    # A tensor is refused even if it holds one integer: reading it would wait for the device.
    if isinstance(number, numbers.Integral) and 0 <= int(number) < 2**62:
        return int(number)
    diagnostics.warn_once(
        "step number", "step(number=) takes a plain integer from 0; the steps are numbered automatically instead"
    )
    return None


class _Phase(_Marker):
    def __init__(self, name: str) -> None:
        self._name = name

    def _begin(self, buffer: EventBuffer) -> object:
        name = self._name
        if not isinstance(name, str) or not name or len(name) > PHASE_NAME_CHARS or not name.isprintable():
            diagnostics.warn_once("phase name", f"phase() takes a name of 1 to {PHASE_NAME_CHARS} printable characters")
            return None
        if name != DATA:
            return buffer.begin(Loop.begin_phase, (name, None, True), 0)
        return None if buffer.suppressed_hooks & BITS[DATA] else buffer.begin(Loop.fetch, (), SUPPRESSES[DATA])

    def _end(self, buffer: EventBuffer, token: tuple[Entry, int], failure: Failure | None, happened: bool) -> None:
        if self._name != DATA:
            buffer.end(token[0], buffer.suppressed_hooks, Loop.end_phase, (failure,))
        elif happened or failure is not None:
            buffer.end(*token, Loop.fetched, (failure,))
        else:
            buffer.end(*token, Loop.exhausted, ())


def step(function: Callable[..., Any] | None = None, /, *, number: int | None = None, kind: str = TRAIN) -> Any:
    """Mark one step, as a `with` block or a decorator. From its first use, steps are not inferred.

    `number` renumbers this step and those after it, for a resumed job. `kind` is `"train"` or `"eval"`.
    """
    if function is None:
        return _Step(number, kind)
    return _Step(number, kind)(function) if callable(function) else _Step(function, kind)


def phase(name: str) -> _Marker:
    """Time a part of a step under `name`, as a `with` block or a decorator. `"data"` marks a wait for a batch."""
    return _Phase(name)


def shield_markers(framework: BaseFramework) -> None:
    """Make the markers vanish from code that `framework` compiles, and keep it from compiling them."""
    global _compiling
    earlier, compiling = _compiling, framework.compiling
    if compiling not in (bool, earlier):
        _compiling = compiling if earlier is _never else lambda: compiling() or earlier()
    for function in (step, phase, _Step.__init__, _Phase.__init__, _Marker.__enter__, _Marker.__exit__, _enter, _exit):
        framework.shield(function, callees=True)
    framework.shield(_Marker()(bool), callees=False)
