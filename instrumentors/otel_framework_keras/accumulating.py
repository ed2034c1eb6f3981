"""Optimizers with `gradient_accumulation_steps`, which update once in so many batches."""

import threading
from collections.abc import Callable
from typing import Any

from otel_framework.instrumentor import Accumulation, Hooks, Memo

_BASE = "keras.src.optimizers.base_optimizer:BaseOptimizer"
_JAX = "keras.src.backend.jax.optimizer:JaxOptimizer"


class Accumulating:
    def __init__(self, hooks: Hooks, back_end: str, batches: Callable[[tuple[Any, ...]], int]) -> None:
        """`batches` says how many an announced execution held."""
        self._hooks, self._batches = hooks, batches
        self._unhooked: str | None = _JAX if back_end == "jax" else _BASE
        # The optimizer's own hook also fires inside `fit`, so the announced batches have a count of their own.
        self._announced, self._called = Memo(_accumulation), Memo(_accumulation)
        hooks.watch(f"{_BASE}.__init__", after=self._created)

    def updates(self, args: tuple[Any, ...]) -> int | None:
        """Those of the training batch that has just ended, or None if it made none."""
        batches = self._batches(args)
        if self._unhooked is not None:
            return batches
        optimizer = getattr(args[0]._model, "optimizer", None)  # the property `model` would copy JAX's state back
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        accumulation = None if optimizer is None else self._announced(optimizer)
        return batches if accumulation is None else accumulation.advance(batches) or None

    def _created(self, args: tuple[Any, ...]) -> None:
        """Most jobs do not accumulate, and need not pay for the hook."""
        if self._unhooked is not None and args[0].gradient_accumulation_steps:
            self._hooks.accumulate(f"{self._unhooked}._backend_apply_gradients", accumulation=self._of_call)
            self._unhooked = None

    def _of_call(self, args: tuple[Any, ...]) -> Accumulation | None:
        # Under a strategy, each replica's thread makes the same call.
        return None if getattr(threading.current_thread(), "replica_id", 0) else self._called(args[0])


def _accumulation(optimizer: Any) -> Accumulation | None:
    every = getattr(optimizer, "gradient_accumulation_steps", None)
    return Accumulation(every) if isinstance(every, int) and every > 1 else None
