"""The one wrapper that every hook uses. The job's call is made once, outside our guard."""

import functools
from collections.abc import Callable
from typing import Any

from otel_framework import diagnostics
from otel_framework.recording.framework import Framework
from otel_framework.recording.loop import Loop
from otel_framework.recording.recorder import current_loop, local
from otel_framework.recording.timeline import BITS, Frame

FAILURES_ALLOWED = 3

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Begin = Callable[[Loop, Arguments, Keywords], Frame | None]
End = Callable[[Frame, Any, BaseException | None], None]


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


def wrap(original: Any, framework: Framework, hook: Hook, begin: Begin, end: End) -> Callable[..., Any]:
    """Call `begin` before `original` and, if that opened a phase, `end` after it."""
    bit, compiling, tracing = BITS[hook.purpose], framework.compiling, framework.tracing

    def enter(args: Arguments, kwargs: Keywords) -> Frame | None:
        try:
            if not hook.on or tracing():
                return None
            loop = current_loop(args[0] if args else None)
            if loop is None or loop.covered & bit:
                return None
            hook.calls += 1
            return begin(loop, args, kwargs)
        except Exception as error:
            hook.failed(error)
            return None

    def leave(frame: Frame, result: Any, raised: BaseException | None) -> None:
        try:
            end(frame, result, raised)
        except Exception as error:
            frame.timeline.discard(frame)
            hook.failed(error)

    # A plain closure: wrapt's proxies break pickling and add graph breaks.
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if compiling():
            return original(*args, **kwargs)
        frame = None if local.loop.covered & bit else enter(args, kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            # Takes this frame out of the job's traceback.
            BaseException.with_traceback(error, error.__traceback__ and error.__traceback__.tb_next)
            if frame is not None:
                leave(frame, None, error)
            raise
        if frame is not None:
            leave(frame, result, None)
        return result

    framework.shield(wrapper, callees=False)
    framework.shield(enter, callees=True)
    framework.shield(leave, callees=True)
    return wrapper
