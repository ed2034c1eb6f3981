"""What an adapter uses to say where a framework's phases are. Targets are `module:dotted.name`."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from otel_framework.diagnostics import guard
from otel_framework.failure import Failure
from otel_framework.names import BACKWARD, CHECKPOINT, COMPILE, DATA, FORWARD, OPTIMIZER
from otel_framework.recording.batches import batch_size
from otel_framework.recording.framework import Framework
from otel_framework.recording.loop import Loop, loop_of
from otel_framework.recording.patching import Patches
from otel_framework.recording.recorder import current_loop
from otel_framework.recording.timeline import BITS, Frame
from otel_framework.recording.wrapping import Arguments, Begin, End, Hook, Keywords, wrap

Pick = Callable[[Arguments, Keywords], Any]


def _first(args: Arguments, kwargs: Keywords) -> Any:
    return args[0]


def _failure(error: BaseException | None) -> Failure | None:
    return None if error is None else Failure.of(error)


def _end(frame: Frame, result: Any, error: BaseException | None) -> None:
    frame.timeline.pop(frame, None if error is None else Failure.of(error))


def _end_aside(frame: Frame, result: Any, error: BaseException | None) -> None:
    loop_of(frame).end_aside(frame, _failure(error))


def _end_compile(frame: Frame, result: Any, error: BaseException | None) -> None:
    # Compilers raise to say "run this as it is". A real error shows on the phase that asked for the compilation.
    loop_of(frame).end_aside(frame, None)


def _end_update(frame: Frame, result: Any, error: BaseException | None) -> None:
    if error is None:
        loop_of(frame).updated(frame)
    else:
        frame.timeline.pop(frame, Failure.of(error))


class Hooks:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.patches = Patches()

    def fetch(self, *targets: str) -> None:
        """The call returns the next batch, or raises StopIteration."""
        rows = self.framework.rows

        def end(frame: Frame, batch: Any, error: BaseException | None) -> None:
            if error is None:
                loop_of(frame).fetched(frame, batch_size(batch, rows))
            elif isinstance(error, StopIteration):
                loop_of(frame).exhausted(frame)
            else:
                loop_of(frame).end_fetch(frame, Failure.of(error))

        self._add(DATA, targets, lambda loop, args, kwargs: loop.fetch(), end)

    def restart(self, *targets: str) -> None:
        """The call starts a pass over the data."""
        self._add(
            DATA,
            targets,
            lambda loop, args, kwargs: loop.fetch(restart=True),
            lambda frame, result, error: loop_of(frame).end_fetch(frame, _failure(error)),
        )

    def forward(self, *targets: str) -> None:
        """The method calls a model. Only the outermost call is a phase."""
        framework = self.framework
        self._add(
            FORWARD, targets, lambda loop, args, kwargs: loop.forward(framework, args[0], args[1:] or kwargs), _end
        )

    def backward(self, *targets: str) -> None:
        framework = self.framework
        self._add(BACKWARD, targets, lambda loop, args, kwargs: loop.backward(framework), _end)

    def update(self, *targets: str, optimizer: Pick = _first) -> None:
        """The call is an update by the optimizer that `optimizer(args, kwargs)` picks."""
        self._add(OPTIMIZER, targets, self._begin_update(optimizer), _end_update)

    def update_in_subclasses(self, target: str, method: str, *, existing: Callable[[], list[type]]) -> None:
        """Optimizers define `method` each for themselves, and call `target` as they are created.

        `existing` lists the classes that may have instances already.
        """
        begin = self._begin_update(_first)

        def make(original: Any, hook: Hook) -> Any:
            def cover(cls: type) -> None:
                try:
                    update = getattr(cls, method)
                    if getattr(update, "_otel_framework", None) is not hook:
                        wrapper = wrap(update, self.framework, hook, begin, _end_update)
                        wrapper._otel_framework = hook  # type: ignore[attr-defined]
                        self.patches.set(cls, method, wrapper)
                except Exception as error:
                    hook.failed(error)

            def created(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
                result = original(optimizer, *args, **kwargs)
                if not self.framework.compiling():
                    cover(type(optimizer))
                return result

            self.framework.shield(created, callees=False)
            self.framework.shield(cover, callees=True)
            for cls in existing():
                cover(cls)
            return created

        self.patches.add(OPTIMIZER, (target,), make)

    def checkpoint(self, *targets: str, unless: Pick = lambda args, kwargs: False) -> None:
        """The call saves a checkpoint, `unless(args, kwargs)`."""
        self._add(
            CHECKPOINT,
            targets,
            lambda loop, args, kwargs: None if unless(args, kwargs) else loop.aside(CHECKPOINT),
            _end_aside,
        )

    def compile(self, *targets: str, describe: Pick = lambda args, kwargs: None) -> None:
        """The call compiles what `describe(args, kwargs)` names."""

        def begin(loop: Loop, args: Arguments, kwargs: Keywords) -> Frame:
            return loop.aside(COMPILE, describe(args, kwargs))

        self._add(COMPILE, targets, begin, _end_compile)

    def compile_block(self, target: str, *, describe: Pick) -> None:
        """The call returns a context manager, inside which something is compiled."""

        def make(original: Any, hook: Hook) -> Any:
            @functools.wraps(original)
            @contextmanager
            def block(*args: Any, **kwargs: Any) -> Iterator[Any]:
                frame = None
                with guard("recording a compilation"):
                    if hook.on and (loop := current_loop()) is not None and not loop.covered & BITS[COMPILE]:
                        hook.calls += 1
                        frame = loop.aside(COMPILE, describe(args, kwargs))
                try:
                    with original(*args, **kwargs) as value:
                        yield value
                finally:
                    if frame is not None:
                        with guard("recording a compilation"):
                            _end_compile(frame, None, None)

            return block

        self.patches.add(COMPILE, (target,), make)

    def _begin_update(self, optimizer: Pick) -> Begin:
        framework = self.framework
        return lambda loop, args, kwargs: loop.update(framework, optimizer(args, kwargs))

    def _add(self, phase: str, targets: tuple[str, ...], begin: Begin, end: End) -> None:
        self.patches.add(phase, targets, lambda original, hook: wrap(original, self.framework, hook, begin, end))
