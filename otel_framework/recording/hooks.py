"""What an adapter uses to say where a framework's phases are. Targets are `module:dotted.name`."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from otel_framework.diagnostics import guard
from otel_framework.names import BACKWARD, CHECKPOINT, COMPILE, DATA, FORWARD, OPTIMIZER
from otel_framework.recording.batches import batch_size
from otel_framework.recording.framework import Framework
from otel_framework.recording.journal import Journal
from otel_framework.recording.loop import Loop
from otel_framework.recording.patching import Patches
from otel_framework.recording.recorder import current_journal
from otel_framework.recording.timeline import BITS, COVERS
from otel_framework.recording.wrapping import Arguments, Facts, Hook, Keywords, Reading, wrap

Pick = Callable[[Arguments, Keywords], Any]


class Hooks:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.patches = Patches()

    def fetch(self, *targets: str) -> None:
        """The call returns the next batch, or raises StopIteration."""
        rows = self.framework.rows

        def after(journal: Journal, batch: Any) -> Facts:
            size = batch_size(batch, rows)
            journal.has_sized_batch = size is not None
            return None, size

        self._add(DATA, targets, Reading(Loop.fetch, Loop.fetched, after=after))

    def restart(self, *targets: str) -> None:
        """The call starts a pass over the data."""
        self._add(DATA, targets, Reading(Loop.restart, Loop.end_fetch))

    def forward(self, *targets: str) -> None:
        """The method calls a model. Only the outermost call is a phase."""
        name, mode, rows = self.framework.name, self.framework.mode, self.framework.rows

        def before(journal: Journal, args: Arguments, kwargs: Keywords) -> Facts:
            model = args[0]
            size = None if journal.has_sized_batch else batch_size(args[1:] or kwargs, rows)
            journal.has_sized_batch = False
            return name, id(model), type(model).__name__, mode(model), size

        self._add(FORWARD, targets, Reading(Loop.forward, Loop.pop, before))

    def backward(self, *targets: str) -> None:
        self._add(BACKWARD, targets, Reading(Loop.backward, Loop.pop, (self.framework.name,)))

    def update(self, *targets: str, optimizer: Pick | None = None) -> None:
        """The call is an update by its first argument, or by what `optimizer(args, kwargs)` picks."""
        self._add(OPTIMIZER, targets, self._updating(optimizer))

    def update_in_subclasses(self, target: str, method: str, *, existing: Callable[[], list[type]]) -> None:
        """Optimizers define `method` each for themselves, and call `target` as they are created.

        `existing` lists the classes that may have instances already.
        """
        reading = self._updating(None)

        def make(original: Any, hook: Hook) -> Any:
            def cover(cls: type) -> None:
                try:
                    update = getattr(cls, method)
                    if getattr(update, "_otel_framework", None) is not hook:
                        wrapper = wrap(update, self.framework, hook, reading)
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

        def before(journal: Journal, args: Arguments, kwargs: Keywords) -> Facts | None:
            return None if unless(args, kwargs) else (CHECKPOINT,)

        self._add(CHECKPOINT, targets, Reading(Loop.aside, Loop.end_aside, before))

    def compile(self, *targets: str, describe: Pick = lambda args, kwargs: None) -> None:
        """The call compiles what `describe(args, kwargs)` names."""
        reading = Reading(Loop.aside, Loop.compiled, lambda journal, args, kwargs: (COMPILE, describe(args, kwargs)))
        self._add(COMPILE, targets, reading)

    def compile_block(self, target: str, *, describe: Pick) -> None:
        """The call returns a context manager, inside which something is compiled."""

        def make(original: Any, hook: Hook) -> Any:
            @functools.wraps(original)
            @contextmanager
            def block(*args: Any, **kwargs: Any) -> Iterator[Any]:
                journal, opening, outer = None, None, 0
                with guard("recording a compilation"):
                    if hook.on and (journal := current_journal()) and not journal.covered & BITS[COMPILE]:
                        hook.calls += 1
                        opening, outer = journal.write(Loop.aside, COMPILE, describe(args, kwargs)), journal.covered
                        journal.covered |= COVERS[COMPILE]
                try:
                    with original(*args, **kwargs) as value:
                        yield value
                finally:
                    if journal is not None and opening is not None:
                        journal.covered &= outer
                        journal.write(Loop.compiled, None, opening=opening)

            return block

        self.patches.add(COMPILE, (target,), make)

    def _updating(self, pick: Pick | None) -> Reading:
        name = self.framework.name

        def before(journal: Journal, args: Arguments, kwargs: Keywords) -> Facts:
            optimizer = pick(args, kwargs) if pick else args[0]
            return name, id(optimizer), type(optimizer).__name__

        return Reading(Loop.update, Loop.updated, before)

    def _add(self, phase: str, targets: tuple[str, ...], reading: Reading) -> None:
        self.patches.add(phase, targets, lambda original, hook: wrap(original, self.framework, hook, reading))
