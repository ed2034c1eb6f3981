"""Times the garbage collector.

The callback is made of C functions alone. Python code there would run the job's signal handlers, and the collector
would swallow what they raise, such as KeyboardInterrupt.
"""

import gc
from collections import deque
from functools import cache, partial
from itertools import accumulate
from time import perf_counter_ns

# The last two of: how many collections there have been, and the sum of the clock's readings.
_starts: deque[tuple[int, int]] = deque([(0, 0), (0, 0)], maxlen=2)
_stops = _starts.copy()


def _recording(into: deque[tuple[int, int]]) -> property:
    return property(partial(next, map(into.append, enumerate(accumulate(iter(perf_counter_ns, None)), 1))))


class _Phases:
    start, stop = _recording(_starts), _recording(_stops)


@cache
def start() -> None:
    gc.callbacks.append(
        partial(getattr, _Phases())
    )  # called with the phase's name, and details that serve as a default


def seconds() -> float | None:
    """In all collections so far. None in the middle of one."""
    (started, starts), (stopped, stops) = _starts[1], _stops[1]
    return (stops - starts) / 1e9 if started == stopped else None


def was_collecting(time: int) -> bool:
    """Whether the latest collection was under way at that `perf_counter_ns` reading."""
    return _starts[1][1] - _starts[0][1] <= time <= _stops[1][1] - _stops[0][1]
