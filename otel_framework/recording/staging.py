"""Calls of compiled functions. What one does is learnt from the hooks that fire as it is traced."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from otel_framework.failure import Failure
from otel_framework.names import COMPILE, COMPUTE
from otel_framework.recording.batches import batch_size
from otel_framework.recording.framework import Does, Framework
from otel_framework.recording.journal import Entry, Journal
from otel_framework.recording.loop import Loop
from otel_framework.recording.memo import Memo
from otel_framework.recording.recorder import current_journal, local
from otel_framework.recording.timeline import BITS, COVERS
from otel_framework.recording.wrapping import Arguments, Keywords

VARIANTS = 32
_BIT = BITS[COMPUTE]
_WORK = Does.FORWARD | Does.BACKWARD | Does.UPDATE


class Staged(NamedTuple):
    """One call of a compiled function."""

    function: object  # the same object in each call that shares a compilation
    name: str
    key: int  # the same in each step
    inputs: Any = None  # where to count samples
    does: int = 0  # what it is known to do, besides what its hooks show
    model: object = None  # if it only runs this model, `Framework.mode` is asked about it


class _Habits:
    """What a function does. A flag among its arguments, as in `step(batch, train=False)`, may change that."""

    def __init__(self, latest: int = 0) -> None:
        self.latest = latest
        self._by_flags: dict[Arguments, int] = {}

    def learn(self, args: Arguments, kwargs: Keywords, seen: int) -> int:
        flags: Arguments = ()
        for each in (*args, *kwargs.values()):
            if type(each) is bool or type(each) is str:
                flags += (each,)
        does = seen & _WORK or self._by_flags.get(flags)
        if does is None:
            does = 0 if seen & BITS[COMPILE] and self._by_flags else self.latest
        if flags in self._by_flags or len(self._by_flags) < VARIANTS:
            self._by_flags[flags] = does
        self.latest = does
        return does


_habits = Memo(lambda function: _Habits())  # outlives instrumenting again, as the traces do


# The call, its arguments, what its caller had seen and, if it is recorded, its journal, entry and outer cover.
_Call = tuple[Staged, Arguments, Keywords, int, tuple[Journal, Entry, int] | None]


class Staging:
    def __init__(self, framework: Framework, step_functions: Collection[str]) -> None:
        self._framework, self._step_functions = framework, step_functions

    def entering(self, describe: Callable[[Arguments, Keywords], Staged]) -> Callable[[Arguments, Keywords], _Call]:
        tracing = self._framework.tracing

        def enter(args: Arguments, kwargs: Keywords) -> _Call:
            staged, opened, seen = describe(args, kwargs), None, local.seen
            journal: Any = local.journal
            if not (journal.covered & _BIT or tracing()):
                journal = journal if journal.live else current_journal()
                if journal is not None and not journal.covered & _BIT:
                    opened = journal, journal.hold(Loop.compute), journal.covered
                    journal.covered |= COVERS[COMPUTE]
            outer_seen, seen.bits = seen.bits, 0
            return staged, args, kwargs, outer_seen, opened

        return enter

    def leave(self, call: _Call, result: Any, error: BaseException | None) -> None:
        (function, name, key, inputs, known, model), args, kwargs, outer_seen, opened = call
        framework, seen, does, mode, size = self._framework, local.seen, 0, None, None
        try:
            does = _habits(function).learn(args, kwargs, seen.bits) | known
            seen.bits = outer_seen | does
            if name in self._step_functions or (framework.gradient_is_a_step and does & Does.BACKWARD):
                does |= Does.UPDATE
            if self._step_functions and name not in self._step_functions:
                does &= ~Does.UPDATE
            if opened is not None and does == Does.FORWARD:
                mode = framework.mode(model, args, kwargs)
            if opened is not None and does and inputs is not None and not opened[0].has_sized_batch:
                size = batch_size(inputs, framework.rows)
        finally:
            if opened is not None:
                journal, entry, outer = opened
                journal.covered &= outer
                journal.has_sized_batch &= not does
                entry[2][:], journal.held = (does, framework.label, key, name, mode, size), None
                failure = None if error is None else Failure.of(error)
                journal.write(Loop.updated if does & Does.UPDATE else Loop.pop, failure, opening=entry)

    def deriving(self, source: Callable[[Arguments], object]) -> tuple[Callable[..., Any], Callable[..., None]]:
        """For a call that traces or compiles a function ahead of time, and returns another form of it."""

        def enter(args: Arguments, kwargs: Keywords) -> tuple[_Habits, Arguments, Keywords, int]:
            outer_seen, local.seen.bits = local.seen.bits, 0
            return _habits(source(args)), args, kwargs, outer_seen

        def leave(token: tuple[_Habits, Arguments, Keywords, int], result: Any, error: BaseException | None) -> None:
            habits, args, kwargs, outer_seen = token
            seen, local.seen.bits = local.seen.bits, outer_seen
            _habits.set(result, _Habits(habits.learn(args, kwargs, seen)))

        return enter, leave
