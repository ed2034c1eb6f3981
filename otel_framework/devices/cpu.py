"""How much CPU time a process got while it ran steps, and how long it waited for more."""

import os
import resource
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from otel_framework import gc_clock
from otel_framework.devices import cgroups, host
from otel_framework.snapshot.resources import Cores, Usage

RECENT_SECONDS = 300
BUSY_SHARE = 0.1  # of the time that the busiest thread ran or was ready to


class _Counters(NamedTuple):
    """As in `Usage`, but since some start."""

    seconds: float
    steps: int
    cpu_s: float
    workers_cpu_s: float
    node_cpu_s: float
    gc_s: float
    waiting_s: float
    throttled_s: float
    page_faults: int


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


class CpuUsage:
    def __init__(self, root: Path = cgroups.ROOT) -> None:
        self._allowed, self._quota, self._tasks = allowed_cores(), cgroups.cpu_quota(root), root / "proc/self/task"
        self.cores = Cores(len(self._allowed), self._quota.cores if self._quota else None)
        self.whole: Usage | None = None
        self.recent: Usage | None = None
        self._first: _Counters | None = None
        self._window: _Counters | None = None
        self._threads: dict[str, tuple[int, int]] = {}  # how long each has run, and has waited
        self._runnable: Counter[str] = Counter()  # the sum of those, since the first reading
        self._waiting_ns = 0
        self._workers_cpu = 0.0

    def read(self, steps: int) -> None:
        """Call it when steps have been counted since the last call, so that what follows the last step is left out."""
        if (gc_s := gc_clock.seconds()) is None:
            return
        self._read_threads()
        self._workers_cpu = max(self._workers_cpu, sum(host.workers_cpu()))
        cores = psutil.cpu_times(percpu=True)
        busy = sum(each.user + each.nice + each.system for core, each in enumerate(cores) if core in self._allowed)
        throttled = 0.0
        with suppress(OSError, KeyError):
            throttled = self._quota.throttled_seconds() if self._quota else 0.0
        times = time.process_time(), self._workers_cpu, busy, gc_s, self._waiting_ns / 1e9, throttled
        now = _Counters(time.monotonic(), steps, *times, resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        if self._first is None or self._window is None:
            self._first = self._window = now
            self._runnable.clear()
            return
        self.whole = self._usage(self._first, now)
        if now.seconds - self._window.seconds >= RECENT_SECONDS:
            self.recent, self._window = self._usage(self._window, now), now

    def _usage(self, start: _Counters, end: _Counters) -> Usage:
        changes = (max(0, after - before) for before, after in zip(start, end, strict=True))
        seconds, steps, cpu, workers, node, gc, waiting, throttled, faults = changes
        least = BUSY_SHARE * max(self._runnable.values(), default=0)
        busy = sum(each >= least for each in self._runnable.values()) if least else None
        known = waiting if busy else None, throttled if self._quota else None, busy
        return Usage(seconds, int(steps), cpu, workers, node, gc, *known, int(faults))

    def _read_threads(self) -> None:
        """psutil has no reading of the time that a thread waits for a core. Linux does, in `schedstat`."""
        before, self._threads = self._threads, {}
        with suppress(OSError):
            for thread in os.listdir(self._tasks):
                with suppress(OSError, ValueError), open(f"{self._tasks}/{thread}/schedstat", "rb", 0) as file:
                    ran, waited, _ = map(int, file.read(100).split())
                    self._threads[thread], earlier = (ran, waited), before.get(thread, (0, 0))
                    self._waiting_ns += waited - earlier[1]
                    self._runnable[thread] += ran + waited - sum(earlier)
        for ended in self._runnable.keys() - self._threads.keys():
            del self._runnable[ended]
