"""Finds the lines whose objects pile up, by tracing Python's allocations for a few steps.

`tracemalloc` does not see a tensor's storage, but it sees the tensor's Python object.
"""

import ctypes
import linecache
import re
import sys
import threading
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

from otel_framework.snapshot.memory import AllocationTrace, KeptObjects
from otel_framework.stacks import is_users

FRAMES = 16
WINDOW_STEPS, LEAST_WINDOW_STEPS = 10, 2
WINDOW_SECONDS = 5.0
WINDOW_BYTES = 2**21  # of tracemalloc's own tables, since reading them holds up the step
MOST_LINES = 8
FREE_TUPLES = 2000  # of each length, which the interpreter keeps for reuse
_OURS = re.compile(r"/otel_framework(_[a-z]+)?/")
_DEFINITION = re.compile(r"\s*(?:async )?def (\w+)")
_RAW_DOMAIN = 0
_COLLECTED, _MANAGED = 1 << 14, 1 << 3 | 1 << 4  # among a type's flags

Line = tuple[str, int]


class _Census:
    def __init__(self, step: int, tensor_sizes: Collection[int]) -> None:
        self.step, self.time = step, time.monotonic()
        self.objects, self.bytes, self.tensors = Counter[Line](), Counter[Line](), Counter[Line]()
        # Tuples that wait for reuse count as allocated. Those of a tensor's size would pass for tensors, so take them.
        lengths = {(size - sys.getsizeof(())) // 8 for size in tensor_sizes}
        taken = [(None,) * length for length in lengths if length < 20 for _ in range(FREE_TUPLES)]
        # Not `take_snapshot`, which asks the `is_tracing` that the job is given.
        traces = Counter(trace[1:3] for trace in tracemalloc._get_traces())  # type: ignore[attr-defined]
        del taken
        lines = {frames: _users_line(frames) for frames in {frames for _, frames in traces}}
        for (size, frames), count in traces.items():
            if (line := lines[frames]) is not None:
                self.objects[line] += count
                self.bytes[line] += count * size
                self.tensors[line] += count * (size in tensor_sizes)


def _object_size(kind: type) -> int:
    """With the two pointers that precede an object which is collected, and the two for a managed `__dict__`."""
    return kind.__basicsize__ + 16 * sum(bool(kind.__flags__ & flags) for flags in (_COLLECTED, _MANAGED))


def _users_line(outward: tuple[Line, ...]) -> Line | None:
    if _OURS.search(outward[0][0]):
        return None
    return next((line for line in outward if is_users(line[0], "") and not _OURS.search(line[0])), None)


class AllocationTracer:
    """For one use. After a step to settle in, a line must gain in each of two windows of steps."""

    def __init__(self, tensor_types: Iterable[type]) -> None:
        self.is_over = False
        self._tensor_sizes = set(map(_object_size, tensor_types))
        self._originals: tuple[Any, Any] | None = None
        self._counts: list[_Census] = []
        self._steps, self._stepped, self._deadline = -2, time.monotonic(), float("inf")
        self._lock = threading.RLock()

    def after_step(self) -> bool:
        """Called on the training thread, until it returns False."""
        with self._lock:
            if not self.is_over:
                self._steps, before, self._stepped = self._steps + 1, self._stepped, time.monotonic()
                self._deadline = self._stepped + WINDOW_SECONDS + 5 * (self._stepped - before)
                if self._steps == 0:
                    self._start()
                elif self._steps > 0 and self._window_is_over():
                    self._counts.append(_Census(self._steps, self._tensor_sizes))
                if len(self._counts) == 3:
                    self.stop()
            return not self.is_over

    def _window_is_over(self) -> bool:
        if not self._counts:
            return True
        steps, is_long = self._steps - self._counts[-1].step, self._stepped > self._counts[-1].time + WINDOW_SECONDS
        is_full = tracemalloc.get_tracemalloc_memory() > WINDOW_BYTES
        return steps >= (LEAST_WINDOW_STEPS if is_long or is_full else WINDOW_STEPS)

    def stop_if_stalled(self) -> None:
        """What the job does after its steps must not be slowed."""
        if self._originals is not None and time.monotonic() > self._deadline:
            with self._lock:
                self.stop()

    def result(self) -> AllocationTrace | None:
        """It reads source files. None unless both windows were completed."""
        if len(self._counts) < 3:
            return None
        first, second, third = self._counts

        def gain(figure: Callable[[_Census], Counter[Line]], line: Line) -> float:
            a, b, c = (figure(each)[line] for each in (first, second, third))
            return (c - a) / (third.step - first.step) if a < b < c else 0

        figures = (lambda each: each.tensors), (lambda each: each.bytes), (lambda each: each.objects)
        gains = sorted(([gain(figure, line) for figure in figures], line) for line in third.objects)[-MOST_LINES:]
        kept = (KeptObjects(_function_at(*line), *line, *each) for each, line in reversed(gains) if any(each))
        return AllocationTrace(third.step, tuple(kept))

    def _start(self) -> None:
        if tracemalloc.is_tracing():
            self.is_over = True
            return

        def giving_way(function: Callable[..., Any]) -> Callable[..., Any]:
            def for_the_job(*args: Any) -> Any:
                self.stop()
                return function(*args)

            return for_the_job

        originals: tuple[Any, Any] = tracemalloc.start, tracemalloc.is_tracing
        self._originals = originals
        _start_without_the_raw_domain()
        tracemalloc.start, tracemalloc.is_tracing = map(giving_way, originals)

    def stop(self) -> None:
        originals, self._originals, self.is_over = self._originals, None, True
        if originals is not None:
            tracemalloc.start, tracemalloc.is_tracing = originals
            tracemalloc.stop()


def _start_without_the_raw_domain() -> None:
    """Native threads allocate there without the GIL. If one does as tracing stops, Python before 3.12.9 crashes."""
    allocator, api = (ctypes.c_void_p * 5)(), ctypes.PyDLL(None)
    api.PyMem_GetAllocator(_RAW_DOMAIN, allocator)
    set_allocator = api.PyMem_SetAllocator
    tracemalloc.start(FRAMES)
    set_allocator(_RAW_DOMAIN, allocator)


def _function_at(file: str, line: int) -> str:
    """`tracemalloc` keeps no names. Parsing the file could print warnings, so this goes by the indentation."""
    depth = float("inf")
    for text in reversed(linecache.getlines(file)[:line]):
        if (code := text.lstrip()) and code[0] not in "#)" and (indent := len(text) - len(code)) < depth:
            if found := _DEFINITION.match(text):
                return found[1]
            depth = indent
    return "<module>"
