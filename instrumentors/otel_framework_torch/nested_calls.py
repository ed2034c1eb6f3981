"""Lets the nested calls of a model cost about as much as they do without us.

`Module.__call__` only hands a call on to `_call_impl`. We do that ourselves for a nested call, so that our frame takes
the place of its frame. Between two operations the caches are cold, and even a thread-local variable would cost 0.7 µs.
"""

import functools
from collections.abc import Callable
from threading import get_ident
from types import SimpleNamespace, TracebackType
from typing import Any

from torch.compiler import is_dynamo_compiling

from otel_framework.instrumentor import Framework, hide_our_frames

_inside = 0  # the thread that last began a model's call, until that returns. Other threads take the long way.
_is_on = True


def turn_off() -> None:
    global _is_on
    _is_on = False


def short_cut(framework: Framework, recorded: Callable[..., Any], original: Any) -> Callable[..., Any]:
    """`recorded` is the hook's wrapper of `original`. It is used alone if `original` is not as expected."""
    if getattr(getattr(original, "__code__", None), "co_names", ()) != ("_compiled_call_impl", "_call_impl"):
        return recorded

    @functools.wraps(original)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        global _inside
        if is_dynamo_compiling():
            return original(self, *args, **kwargs)
        if _inside == get_ident() and self._compiled_call_impl is None:
            try:
                return self._call_impl(*args, **kwargs) if kwargs else self._call_impl(*args)
            except BaseException as error:
                hide_our_frames(error)
                _put_first(_traceback_entry(original), error)
                raise
        thread = get_ident()
        afterwards = thread if _inside == thread else 0
        try:
            _inside = thread if _is_on else 0
            return recorded(self, *args, **kwargs) if kwargs else recorded(self, *args)
        except BaseException as error:
            hide_our_frames(error)
            raise
        finally:
            _inside = afterwards

    framework.shield(wrapper, callees=False)
    for callee in (_traceback_entry, _put_first):
        framework.shield(callee, callees=True)
    return wrapper


def _traceback_entry(original: Any) -> TracebackType | None:
    """The one that `original` would have added. No variable may hold it, since its frame leads back to this one."""
    try:
        original(SimpleNamespace(_compiled_call_impl=None, _call_impl=iter(()).__next__))
    except (StopIteration, RecursionError) as stop:
        return stop.__traceback__ and stop.__traceback__.tb_next
    return None


def _put_first(entry: TracebackType | None, error: BaseException) -> None:
    if entry is not None:
        entry.tb_next = error.__traceback__
        BaseException.with_traceback(error, entry)
