"""Counts the Xid errors that the driver announces. It keeps no history of those before the first call."""

import ctypes
from collections import Counter
from contextlib import suppress
from typing import Any

import pynvml as nvml

EVENTS_AT_ONCE = 256


class Xids:
    def __init__(self) -> None:
        self._events: Any = None
        self._counts: dict[int | None, Counter[int]] = {}  # by the address of the GPU's handle

    def counts(self, handle: Any) -> Counter[int]:
        if _address(handle) not in self._counts:
            self._events = self._events or nvml.nvmlEventSetCreate()
            nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, self._events)
            self._counts[_address(handle)] = Counter()
        with suppress(nvml.NVMLError_Timeout, nvml.NVMLError_GpuIsLost):  # the lost one may be any in the set
            for _ in range(EVENTS_AT_ONCE):
                event = nvml.nvmlEventSetWait_v2(self._events, 0)
                self._counts.get(_address(event.device), Counter())[event.eventData] += 1
        return self._counts[_address(handle)]


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
