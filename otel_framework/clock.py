"""The wall clock can be set, in either direction, while a job runs. The time since the machine started cannot."""

import time
from functools import cache
from pathlib import Path

_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime() -> float:
    return time.clock_gettime(_UPTIME)


def booted() -> float:
    """When the machine started, by the wall clock as it is now. It changes only when that is set."""
    return max(time.time() - uptime() for _ in range(3))  # another thread may run between the two readings


@cache
def boot_id() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None
