"""One thread's event buffers. It has one, unless asyncio tasks record side by side; each of those then has its own."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from otel_framework.recording.event_buffer import Block, EventBuffer

# A task that is created inside a marked step does part of that step.
enclosing_step: ContextVar[tuple[EventBuffer, Block] | None] = ContextVar("otel_framework_step", default=None)


def current_task() -> Any:
    try:
        asyncio = sys.modules["asyncio"]
        return asyncio._get_running_loop() and asyncio.current_task()
    except (KeyError, AttributeError):  # the job has not imported asyncio, or is just doing so
        return None


class ThreadBuffers:
    """Hooks use a `live` buffer without asking here. So once tasks record side by side, no buffer is live."""

    def __init__(self, new_buffer: Callable[[], EventBuffer]) -> None:
        self._new_buffer, self._first = new_buffer, new_buffer()
        self._first.notice_tasks = self.current
        self._free = [self._first]  # tasks that follow each other share one, and so make one loop
        self._by_task: WeakKeyDictionary[Any, EventBuffer] = WeakKeyDictionary()
        self._mine = {self._first}

    def current(self) -> EventBuffer:
        if (task := current_task()) is None:
            self._first.live = self._first.live or not self._by_task
            return self._first
        if (buffer := self._known(task)) is None:
            buffer = self._by_task[task] = self._free.pop() if self._free else self._new_buffer()
            self._mine.add(buffer)
            task.add_done_callback(self._release)
            if buffer is not self._first:
                self._first.live = buffer.live = False
        return buffer

    def peek(self) -> EventBuffer | None:
        """As `current`, but a task that has recorded nothing is given none."""
        return self._first if (task := current_task()) is None else self._known(task)

    def _known(self, task: Any) -> EventBuffer | None:
        if (enclosing := enclosing_step.get()) and enclosing[0] in self._mine and enclosing[1] in enclosing[0].blocks:
            return enclosing[0]
        if self._first in self._free and self._first.in_step:  # a step that encloses the whole event loop
            return self._first
        return self._by_task.get(task)

    def _release(self, task: Any) -> None:
        if not (buffer := self._by_task.pop(task)).in_step:
            self._free.append(buffer)
