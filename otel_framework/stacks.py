"""Other threads' Python stacks, as text."""

import gc
import sys
import threading
import traceback
from collections.abc import Iterable
from itertools import islice
from operator import methodcaller
from types import FrameType

FRAMES = 50
THREAD_PREFIX = "otel-framework "


def written(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The outermost first, as in a traceback."""
    text = "\n".join(f'File "{f.f_code.co_filename}", line {line}, in {f.f_code.co_name}' for f, line in frames)
    return text.encode(errors="backslashreplace").decode()


def innermost_frame(thread: int | None) -> FrameType | None:
    # Before Python 3.11.9, a collection inside this call can deadlock. Under `map`, no other thread runs in between.
    calls = (gc.disable, sys._current_frames, gc.enable) if gc.isenabled() else (bool, sys._current_frames)
    # The frames get no name here: they include this one, and that cycle would keep the job's locals alive.
    return list(map(methodcaller("__call__"), calls))[1].get(thread)  # type: ignore[no-any-return]


def stack_of(thread: int | None) -> str:
    if (frame := innermost_frame(thread)) is None:
        return ""
    outward = (each for each in traceback.walk_stack(frame) if not is_ours(each[0]))
    return written(reversed(list(islice(outward, FRAMES))))


def of_the_jobs_threads() -> list[dict[str, str]]:
    return [{"name": thread.name, "stack": stack_of(thread.ident)} for thread in threading.enumerate()]


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("otel_framework")
