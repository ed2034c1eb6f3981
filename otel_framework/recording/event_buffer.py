"""What a thread's hooks have seen, written down as it happens and interpreted a batch at a time.

A framework's own code empties the processor's caches between any two hooks, so a hook does as little as it can.
"""

import threading
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from otel_framework import diagnostics
from otel_framework.failure import Failure
from otel_framework.recording.loop import Loop
from otel_framework.recording.repeated_steps import skip_repeats

BATCH = 1024  # entries; more would pause the loop for longer, and set off the garbage collector in each batch
EAGER_ENTRIES = 1024

# A method of Loop, the clock, the method's arguments and, if it ends a phase, the entry that began that phase.
Entry = tuple[Callable[..., Any], int, Any, "Entry | None"]


class EventBuffer:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.live = True
        self.suppressed_hooks = 0  # the hooks that are silent just now
        self.entries: list[Entry] = []
        self.flush_threshold = 0  # entries that may wait for the pipeline's thread
        self.blocks: list[tuple[object, Any]] = []  # the markers that are open, with their tokens
        self.held: Entry | None = None  # its facts are not known yet, so nothing is followed past it
        self.in_step = False
        self.has_sized_batch = False
        self._owner = threading.get_ident()
        self._drained = 0
        self._draining = False
        self._lock = threading.RLock()  # re-entrant for a signal handler that saves a checkpoint

    def write(self, action: Callable[..., Any], *fields: Any, opening: Entry | None = None) -> Entry:
        entry = action, perf_counter_ns(), fields, opening
        self.entries.append(entry)
        # A job that catches this error frees its memory at once.
        if len(self.entries) > self.flush_threshold or (
            fields and type(fields[0]) is Failure and fields[0].out_of_memory
        ):
            self.drain()
        return entry

    def drain(self) -> None:
        """Bring the loop up to date. Any thread may call it."""
        with self._lock:
            if self._draining:
                return
            try:
                self._draining = True
                self._drained += len(self.entries)
                self._replay()
            finally:
                self._draining = False
        # The first records start the pipeline and settle the process's identity, which cannot wait.
        recorder = self.loop.recorder
        if (boundary_task := recorder.boundary_task) is not None:
            self.flush_threshold = 0
            if self.loop.has_counted and not self.suppressed_hooks and self._owner == threading.get_ident():
                boundary_task.run_between_phases()
        elif not recorder.eager and (recorder.has_trained or (recorder.runs_steps and self._drained > EAGER_ENTRIES)):
            self.flush_threshold = min(BATCH, self.loop.deferrable_entries())

    def latest_entry(self) -> int:
        """The time of the last thing that a hook saw. Any thread may ask."""
        return max((entry[1] for entry in self.entries[-1:]), default=self.loop.now)

    def drain_if_safe(self) -> None:
        """Follow, unless the loop's own thread is about to, and would lose the device's marks by our doing it."""
        if self.flush_threshold or not self.loop.timer.is_anothers():
            self.drain()

    def drain_in_background(self) -> None:
        """API calls outside any step need not wait for one."""
        with self._lock:
            self.drain_if_safe()
            if self.loop.draft is None and self.loop.last is None and not (self.entries or self._draining):
                self.loop.assign_calls(None, perf_counter_ns())

    def _replay(self) -> None:
        loop, entries, stack = self.loop, self.entries, self.loop.stack
        done, last, boundary, period = 0, loop.last, 0, 0
        loop.live = not self.flush_threshold
        try:
            end = len(entries)
            if (held := self.held) is not None:
                end = next((index for index in range(end) if entries[index] is held), end)
            while done < end:
                action, loop.now, fields, opening = entry = entries[done]
                done += 1
                if opening is None:
                    if (frame := action(loop, *fields)) is not None:
                        frame.opening = entry
                        continue
                else:
                    for frame in reversed(stack):
                        if frame.opening is opening:
                            action(loop, frame, *fields)
                            break
                if loop.last is not last and (last := loop.last) is not None:  # a step has been counted
                    previous, period = period, 0 if loop.batches else done - boundary
                    if 0 < period == previous and (skipped := skip_repeats(loop, entries, done, end, period)):
                        done, period = done + skipped, 0
                    boundary = done
            if loop.timer.waiting:
                loop.timer.poll()
        except Exception as error:
            loop.forget_phases()
            diagnostics.report_bug("inferring steps", error)
        finally:
            del entries[:done]

    def finish(self, failure: Failure | None = None, at: int = 0) -> None:
        """Nothing more will come for now: the thread, the notebook cell or the job has ended, perhaps by `failure`."""
        with self._lock:
            if (held := self.held) is not None:  # the call will never return
                self.entries[:], self.held = [entry for entry in self.entries if entry is not held], None
        self.write(Loop.finish, failure, at)
        self.drain()
