"""The wrappers that hooks use. The job's call is made once, outside our guard."""

import functools
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, NamedTuple

from otel_framework import diagnostics
from otel_framework.failure import Failure
from otel_framework.recording.framework import Framework
from otel_framework.recording.journal import Entry, Journal
from otel_framework.recording.loop import Loop
from otel_framework.recording.recorder import current_journal, local
from otel_framework.recording.timeline import BITS, COVERS
from otel_framework.stacks import is_ours

FAILURES_ALLOWED = 3

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Facts = tuple[Any, ...]
Enter = Callable[[Arguments, Keywords], Any]
Leave = Callable[[Any, Any, BaseException | None], object]

WELL: Facts = (None,)  # no failure; shared, since tuples that pile up set off the garbage collector


class Hook:
    """The state of one hook, as `doctor` reports it."""

    def __init__(self, purpose: str, target: str) -> None:
        self.purpose, self.target = purpose, target
        self.state, self.reason = "waiting", "the job has not imported it"
        self.on = False
        self.calls = 0
        self._failures = 0

    def describe(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("purpose", "target", "state", "reason", "calls")}

    def turn_on(self) -> None:
        self.state, self.reason, self.on = "hooked", "", True

    def turn_off(self, reason: str) -> None:
        self.state, self.reason, self.on = "skipped", reason, False
        diagnostics.log.info("%s hook on %s is off: %s", self.purpose, self.target, reason)

    def failed(self, error: Exception) -> None:
        diagnostics.report_bug(f"recording {self.target}", error)
        self._failures += 1
        if self._failures >= FAILURES_ALLOWED:
            self.turn_off(f"it kept failing: {error!r:.200}")


class Reading(NamedTuple):
    """How a call is written into the journal. `begin` and `end` are methods of Loop.

    `begin` gets the facts from `before`, or the call is not recorded if that gives None. `end` gets the phase's frame
    and its failure; if there is none, `after` may give None and further facts. Facts are numbers and names, never the
    job's objects.
    """

    begin: Callable[..., Any]
    end: Callable[..., Any]
    before: Facts | Callable[[Journal, Arguments, Keywords], Facts | None] = ()
    after: Callable[[Journal, Any], Facts] | None = None


def wrap(original: Any, framework: Framework, hook: Hook, reading: Reading) -> Callable[..., Any]:
    bit, covers, compiling = BITS[hook.purpose], COVERS[hook.purpose], framework.compiling
    sign = bit if framework.stages else 0
    tracing = framework.tracing if hook.purpose in framework.traced else None
    begin, end, before, after = reading
    fixed, describe = (None, before) if callable(before) else (before, None)

    # A plain closure: wrapt's proxies break pickling and add graph breaks. It is long because the caches are cold here,
    # and each further Python call costs as much as all of these lines.
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if compiling():
            return original(*args, **kwargs)
        if sign:
            local.seen.bits |= sign
        journal: Any = local.journal
        opening, outer = None, 0
        if not journal.covered & bit and hook.on:
            try:
                if not (tracing and tracing()) and (journal.live or (journal := bind(args, bit))):
                    facts = describe(journal, args, kwargs) if describe else fixed
                    if facts is not None:
                        hook.calls += 1
                        opening = begin, perf_counter_ns(), facts, None
                        journal.entries.append(opening)
                        if not journal.patience:
                            journal.follow()
                        outer = journal.covered
                        journal.covered = outer | covers
            except Exception as error:
                hook.failed(error)
        try:
            result = original(*args, **kwargs) if kwargs else original(*args)
        except BaseException as error:
            hide_our_frames(error)
            if opening is not None:
                journal.covered &= outer
                _write_failure(journal, end, opening, error)
            raise
        if opening is not None:
            now, facts = perf_counter_ns(), WELL
            journal.covered &= outer
            try:
                if after is not None:
                    facts = after(journal, result)
            except Exception as error:
                hook.failed(error)
            finally:
                journal.entries.append((end, now, facts, opening))
            if len(journal.entries) > journal.patience:
                journal.follow()
        return result

    framework.shield(wrapper, callees=False)
    for callee in (tracing, describe, after, bind, hide_our_frames, _write_failure, Hook.failed, Journal.follow):
        if callee is not None:
            framework.shield(callee, callees=True)
    return wrapper


def around(
    original: Any, framework: Framework, hook: Hook, enter: Enter | None, leave: Leave | None
) -> Callable[..., Any]:
    """For hooks that are no plain phase. `leave` gets what `enter` gave, or the arguments, with the outcome."""
    compiling = framework.compiling

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if compiling():
            return original(*args, **kwargs)
        token = None
        if hook.on:
            hook.calls += 1
            try:
                token = enter(args, kwargs) if enter else args
            except Exception as error:
                hook.failed(error)
        result = raised = None
        try:
            result = original(*args, **kwargs)
            return result
        except BaseException as error:
            hide_our_frames(raised := error)
            raise
        finally:
            try:
                if leave and token is not None:
                    leave(token, result, raised)
            except Exception as error:
                hook.failed(error)
            del raised  # it would hold this frame, which holds it

    framework.shield(wrapper, callees=False)
    callees: list[Any] = [enter, leave]
    for callee in filter(None, callees):
        framework.shield(callee, callees=True)
    return wrapper


def announcing(
    original: Any, framework: Framework, hook: Hook, begins: Facts | None, steps: Callable[[Arguments], int] | None
) -> Callable[..., Any]:
    """A batch of so many `steps` has ended before the call, or one `begins` after it."""

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        journal: Any = local.journal
        if hook.on and journal.live and steps:  # without a journal, no driver is running
            hook.calls += 1
            try:
                journal.entries.append((Loop.end_batch, perf_counter_ns(), (steps(args),), None))
                if len(journal.entries) > journal.patience:
                    journal.follow()
            except Exception as error:
                hook.failed(error)
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise
        finally:
            if hook.on and journal.live and begins:
                hook.calls += 1
                journal.entries.append((Loop.begin_batch, perf_counter_ns(), begins, None))

    framework.shield(wrapper, callees=False)
    return wrapper


def hide_our_frames(error: BaseException) -> None:
    rest = error.__traceback__
    while rest is not None and is_ours(rest.tb_frame):
        rest = rest.tb_next
    BaseException.with_traceback(error, rest)


def bind(args: Arguments, bit: int) -> Journal | None:
    journal = current_journal(args[0] if args else None)
    return None if journal is None or journal.covered & bit else journal


def _write_failure(journal: Journal, end: Callable[..., Any], opening: Entry, error: BaseException) -> None:
    with diagnostics.guard("recording an exception"):
        journal.write(end, Failure.of(error), opening=opening)
