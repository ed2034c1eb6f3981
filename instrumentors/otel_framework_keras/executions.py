"""How many steps one of Keras's batches holds, and the wait for their data.

With `steps_per_execution`, the numbers that callbacks are given run past the end of the data.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras

from otel_framework.instrumentor import Hooks, batch_size


class _Latest(threading.local):
    steps = 1
    stacked = False


class Timed:
    """Stands in for the generator that the JAX trainer draws batches from, which cannot be hooked."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches

    def __iter__(self) -> "Timed":
        return self

    def __next__(self) -> Any:
        return next(self._batches)


class Executions:
    def __init__(self, hooks: Hooks, back_end: str, rows: Callable[[Any], int | None]) -> None:
        self._latest, self._rows = _Latest(), rows
        if back_end == "tensorflow":  # its own instrumentor times the iterator
            hooks.watch("keras.src.backend.tensorflow.trainer:TFEpochIterator.__next__", after=self._by_length)
        elif back_end == "jax":
            iterator = "keras.src.backend.jax.trainer:JAXEpochIterator"
            hooks.watch(f"{iterator}.__next__", after=self._by_length)
            hooks.replace(f"{iterator}._get_iterator", make=_timed, purpose="data")
            hooks.fetch(f"{__name__}:Timed.__next__", size=self._stacked, title="the JAX trainer's iterator")
        else:
            hooks.fetch(
                "keras.src.trainers.epoch_iterator:EpochIterator.__next__", size=lambda got: self._listed(got[2])
            )

    def steps(self) -> int:
        return self._latest.steps

    def _by_length(self, args: tuple[Any, ...]) -> None:
        epoch = args[0]
        beyond = epoch._steps_seen - epoch._num_batches if epoch._num_batches else 0
        self._latest.steps = max(1, epoch.steps_per_execution - max(0, beyond))
        self._latest.stacked = epoch.steps_per_execution > 1

    def _listed(self, batches: list[Any]) -> int | None:
        self._latest.steps = len(batches)
        return sum(batch_size(batch, self._rows) or 0 for batch in batches) or None

    def _stacked(self, batch: Any) -> int | None:
        """JAX gets an execution's batches as a list, or stacked along a new first axis."""
        if type(batch).__name__ == "PartialBatchList":
            return self._listed(batch)
        if not self._latest.stacked:
            return batch_size(batch, self._rows)
        shape = keras.tree.flatten(batch)[0].shape
        self._latest.steps = shape[0]
        return shape[0] * shape[1] if shape[1:] else None


def _timed(original: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(original)(lambda epoch: Timed(iter(original(epoch))))
