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
from otel_framework.recording.wrapping import Arguments, Hook, Keywords

VARIANTS = 32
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
        flags = tuple([each for each in (*args, *kwargs.values()) if type(each) is bool or type(each) is str])
        does = seen & _WORK or self._by_flags.get(flags)
        if does is None:
            does = 0 if seen & BITS[COMPILE] and self._by_flags else self.latest
        if flags in self._by_flags or len(self._by_flags) < VARIANTS:
            self._by_flags[flags] = does
        self.latest = does
        return does


_habits = Memo(lambda function: _Habits())  # outlives instrumenting again, as the traces do


class _Call(NamedTuple):
    staged: Staged
    args: Arguments
    kwargs: Keywords
    outer_seen: int
    opened: tuple[Journal, Entry, int] | None


class Staging:
    def __init__(self, framework: Framework, step_functions: Collection[str]) -> None:
        self._framework, self._step_functions = framework, step_functions

    def enter(self, hook: Hook, staged: Staged, args: Arguments, kwargs: Keywords) -> _Call:
        framework, opened = self._framework, None
        if not (local.journal.covered & BITS[COMPUTE] or framework.tracing()):
            journal = current_journal()
            if journal is not None and not journal.covered & BITS[COMPUTE]:
                hook.calls += 1
                mode = framework.mode(staged.model, args, kwargs)
                size = None if staged.inputs is None else batch_size(staged.inputs, framework.rows)
                entry = journal.hold(Loop.compute, [0, framework.label, staged.key, staged.name, mode, size])
                opened = journal, entry, journal.covered
                journal.covered |= COVERS[COMPUTE]
        call = _Call(staged, args, kwargs, local.seen.bits, opened)
        local.seen.bits = 0
        return call

    def leave(self, call: _Call, result: Any, error: BaseException | None) -> None:
        staged, does = call.staged, 0
        try:
            does = _habits(staged.function).learn(call.args, call.kwargs, local.seen.bits) | staged.does
            local.seen.bits = call.outer_seen | does
            if self._framework.gradient_is_a_step and does & Does.BACKWARD:
                does |= Does.UPDATE
            if staged.name in self._step_functions:
                does |= Does.UPDATE
            elif self._step_functions and does & Does.UPDATE:
                does ^= Does.UPDATE
        finally:
            if call.opened is not None:
                journal, entry, outer = call.opened
                journal.covered &= outer
                journal.let_go(does)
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
