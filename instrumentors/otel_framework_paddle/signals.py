"""A Paddle step's learning rate and, on the CPU, its loss and gradient norm. On a device, those would wait."""

import math
from time import perf_counter
from typing import Any
from weakref import WeakValueDictionary

import numpy
import paddle

from otel_framework.instrumentor import Probe, Signals, reading
from otel_framework_paddle.model_memory import weights_of

NORM_SHARE = 0.002  # of the time
_to_numpy = paddle.Tensor.numpy  # as it is now, whichever APIs are traced later
_FLOATS = (paddle.float32, paddle.float64)


class PaddleSignals:
    def __init__(self, signals: Signals) -> None:
        self._signals, self._budget = signals, signals.budget(NORM_SHARE)
        self._pace, self._is_finite = signals.pace(), True
        self.backward = Probe(self._backward) if signals.reads_values else None
        self.update = Probe(self._update)
        self.optimizers = WeakValueDictionary[int, Any]()

    def _backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = args[1] if args[1:] else kwargs.get("grad_tensor")
        is_a_loss = given is None and bool(args) and _is_readable(args[0]) and math.prod(args[0].shape) == 1
        self._signals.note(reading.LOSS, loss := _to_numpy(args[0]).item() if is_a_loss else None)
        self._is_finite = loss is None or math.isfinite(loss)

    def _update(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        reads_next = self._pace.step_ended(self._pace.reads and self._read_update(args[0]))
        self.update.due = self._pace.due
        if self.backward is not None:
            self.backward.on = reads_next

    def _read_update(self, optimizer: Any) -> bool:
        """True if the steps that follow may be passed over."""
        own = optimizer.__dict__
        if id(optimizer) not in self.optimizers:
            self.optimizers[id(optimizer)] = optimizer
        rate, is_alone = (
            getattr(own.get("_learning_rate"), "last_lr", own.get("_learning_rate")),
            len(self.optimizers) == 1,
        )
        rate = float(rate) if isinstance(rate, float | int) else None
        self._signals.note(reading.RATE, rate, type(optimizer).__name__)
        # Among several optimizers, one that is not measured makes the step's norm unknown.
        if self._signals.reads_values and ((is_due := perf_counter() >= self._budget.due) or not is_alone):
            self._signals.note(reading.NORM, self._norm(optimizer) if is_due else None)
        return is_alone and self._is_finite and rate != 0

    def _norm(self, optimizer: Any) -> float | None:
        """Paddle's optimizers clip inside their update, so this is before that."""
        began, weights, norm = perf_counter(), weights_of(optimizer), None
        found = [grad for each in weights if not each.stop_gradient and (grad := each._grad_ivar()) is not None]
        if found and all(map(_is_readable, found)):
            with numpy.errstate(all="ignore"):
                norm = math.hypot(*(numpy.linalg.norm(_to_numpy(each).ravel()) for each in found))
        self._budget.spend(began)
        return norm


def _is_readable(value: Any) -> bool:
    is_dense = isinstance(value, paddle.Tensor) and value.is_dense() and value._is_initialized()
    return bool(is_dense and value.place.is_cpu_place() and value.dtype in _FLOATS)
