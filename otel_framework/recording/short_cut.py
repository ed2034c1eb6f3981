"""Lets the nested calls of a model cost about as much as they do without us.

A wrapper adds a Python frame to each call. But where the method that it wraps only hands the call on, a nested call
can be handed on directly, so that our frame takes the place of the method's.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace, TracebackType
from typing import Any

from otel_framework.names import FORWARD
from otel_framework.recording.framework import BaseFramework
from otel_framework.recording.recorder import local
from otel_framework.recording.timeline import BITS
from otel_framework.recording.wrapping import hide_our_frames


class ShortCut:
    """For a method that only calls the model's `method`, or its attribute `unless` if that is not None."""

    def __init__(self, method: str, *, unless: str) -> None:
        self._method, self._unless = method, unless
        self._bit = BITS[FORWARD]

    def turn_off(self) -> None:
        """Something has begun to look for the method's own frames."""
        self._bit = 0

    def around(self, recorded: Callable[..., Any], original: Any, framework: BaseFramework) -> Callable[..., Any]:
        """`recorded` is the full wrapper of `original`. It is used alone if `original` is not as expected."""
        method, unless, compiling, short_cut = self._method, self._unless, framework.compiling, self
        if framework.stages or getattr(getattr(original, "__code__", None), "co_names", ()) != (unless, method):
            return recorded

        @functools.wraps(original)
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            if compiling():
                return original(self, *args, **kwargs)
            if local.buffer.suppressed_hooks & short_cut._bit and getattr(self, unless, True) is None:
                try:
                    return getattr(self, method)(*args, **kwargs) if kwargs else getattr(self, method)(*args)
                except BaseException as error:
                    hide_our_frames(error)
                    _put_first(short_cut._traceback_entry(original), error)
                    raise
            try:
                return recorded(self, *args, **kwargs) if kwargs else recorded(self, *args)
            except BaseException as error:
                hide_our_frames(error)
                raise

        framework.shield(wrapper, callees=False)
        for callee in (ShortCut._traceback_entry, _put_first):
            framework.shield(callee, callees=True)
        return wrapper

    def _traceback_entry(self, original: Any) -> TracebackType | None:
        """The one that `original` would have added. No variable may hold it, since its frame leads back to this one."""
        try:
            original(SimpleNamespace(**{self._unless: None, self._method: iter(()).__next__}))
        except (StopIteration, RecursionError) as stop:
            return stop.__traceback__ and stop.__traceback__.tb_next
        return None


def _put_first(entry: TracebackType | None, error: BaseException) -> None:
    if entry is not None:
        entry.tb_next = error.__traceback__
        BaseException.with_traceback(error, entry)
