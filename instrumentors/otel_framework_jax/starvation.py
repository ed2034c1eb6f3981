"""Whether the device had run out of work by the time that the host gave it the next step."""

from time import perf_counter
from typing import Any
from weakref import ref

from jax._src import array

LEAST_CHECKS, DEPTH = 10, 3


class Starvation:
    def __init__(self) -> None:
        self.watched: tuple[Any, float] | None = None  # a result of the previous step, and when that was dispatched
        self._checks, self._seconds, self._starved_seconds = 0, 0.0, 0.0

    def watch(self, result: Any) -> None:
        """A step's last result is usually a metric, which the job does not donate to the next step."""
        for _ in range(DEPTH):
            if type(result) in (tuple, list, dict) and result:
                result = next(reversed(result.values() if type(result) is dict else result))
        if type(result) is array.ArrayImpl:
            self.watched = ref(result), perf_counter()

    def check(self) -> None:
        """Call it once the next step has been dispatched."""
        (watched, since), self.watched = self.watched or (lambda: None, 0), None
        if (result := watched()) is not None and not result.is_deleted():
            seconds = perf_counter() - since
            self._checks, self._seconds = self._checks + 1, self._seconds + seconds
            self._starved_seconds += seconds * result.is_ready()

    def share(self) -> float | None:
        return self._starved_seconds / self._seconds if self._checks >= LEAST_CHECKS else None
