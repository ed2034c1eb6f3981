"""Has allocations traced for a few steps, once a rank's memory is seen to grow."""

from collections.abc import Callable

from otel_framework.devices.allocation_tracer import AllocationTracer
from otel_framework.findings.detectors.memory_growth import fastest_growth
from otel_framework.recording.framework import frameworks
from otel_framework.recording.step_counter import StepCounter
from otel_framework.snapshot.memory import WORKERS, AllocationTrace, Memory

MOST_TRACES = 3
SPACING = 10  # growth early in a run may have another cause than growth in a run that is ten times as long


class LeakSearch:
    def __init__(self, counter: StepCounter, memory: Callable[[], Memory]) -> None:
        self.found: AllocationTrace | None = None
        self._counter, self._memory = counter, memory
        self._tracer: AllocationTracer | None = None
        self._traces = self._due = 0

    def consider(self, trained: int) -> None:
        if self._tracer is None and self._traces < MOST_TRACES and trained >= self._due:
            growth = fastest_growth(self._memory())
            if growth is not None and growth.owner != WORKERS:
                types = [kind for framework in list(frameworks.values()) for kind in framework.tensor_types()]
                self._traces, self._due, self._tracer = self._traces + 1, SPACING * trained, AllocationTracer(types)
                self._counter.after_step = self._tracer.after_step

    def follow(self) -> None:
        if (tracer := self._tracer) is not None:
            tracer.stop_if_stalled()
            if tracer.is_over:
                result, self._tracer = tracer.result(), None
                self.found, self._due = result or self.found, self._due if result else 0

    def stop(self) -> None:
        self._traces = MOST_TRACES
        if (tracer := self._tracer) is not None:
            tracer.stop()
