"""This process's memory and CPU time, with those of its loader workers, and the memory that is still available."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from otel_framework import names
from otel_framework.names import Measurement

WORKERS_SHARE = 0.01  # of one core: a worker's private memory is found by walking its pages
# The limit, the usage, and the page cache's prefix in memory.stat, for cgroup v2 and v1.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def worker_pids() -> list[int]:
    """Loaders and pools start daemons, and ranks are none. `active_children()` would reap them under the job."""
    children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
    with suppress(ValueError):  # one was closed just now
        return [pid for child in list(children) if child.daemon and (pid := child.pid)]
    return []


class Host:
    def __init__(self) -> None:
        self.workers: int | None = None  # bytes that they share with no other process
        self.workers_are_new = False  # until the trend has taken them
        self._process = psutil.Process()
        self._workers_due = 0.0
        self._workers_cpu = [0.0, 0.0]

    def resident(self) -> int:
        return self._process.memory_info().rss

    def read_workers(self) -> None:
        if (started := time.monotonic()) < self._workers_due:
            return
        private, spent = [], time.thread_time()
        for pid in worker_pids():
            with suppress(psutil.Error):  # a forked worker's RSS would count its parent's pages again
                private.append(psutil.Process(pid).memory_full_info().uss)
        self.workers = sum(private) if private or self.workers is not None else None
        self._workers_due = started + (time.thread_time() - spent) / WORKERS_SHARE
        self.workers_are_new = True

    def measurements(self) -> Iterator[Measurement]:
        times = os.times()
        cpu = [times.children_user, times.children_system]
        for pid in worker_pids():
            with suppress(psutil.Error):
                cpu = [total + more for total, more in zip(cpu, psutil.Process(pid).cpu_times(), strict=False)]
        self._workers_cpu = list(map(max, self._workers_cpu, cpu))  # one that is being reaped is in neither sum

        yield Measurement(names.PROCESS_MEMORY, self.resident(), {names.PROCESS_PART: "main"})
        if self.workers is not None:
            yield Measurement(names.PROCESS_MEMORY, self.workers, {names.PROCESS_PART: "workers"})
        for part, spent in (("main", times[:2]), ("workers", self._workers_cpu)):
            for mode, seconds in zip(("user", "system"), spent, strict=True) if any(spent) else ():
                yield Measurement(names.PROCESS_CPU, seconds, {names.PROCESS_PART: part, names.CPU_MODE: mode})


def available_memory(root: Path = Path("/")) -> int:
    """Bytes that are still available: on the machine, and under each limit of a container or a scheduler."""
    found = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller in _CGROUP_FILES:
                for group in (Path(path), *Path(path).parents):
                    with suppress(OSError, ValueError, KeyError):  # `max`, or a level that is not mounted
                        found.append(_left(root / f"sys/fs/cgroup/{controller}{group}", *_CGROUP_FILES[controller]))
    return max(0, min(found))


def _left(group: Path, limit: str, usage: str, prefix: str) -> int:
    free = int((group / limit).read_text()) - int((group / usage).read_text())
    stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return free + int(stat[f"{prefix}active_file"]) + int(stat[f"{prefix}inactive_file"])  # given up on demand


def own_pids() -> list[int]:
    return [os.getpid(), *worker_pids()]
