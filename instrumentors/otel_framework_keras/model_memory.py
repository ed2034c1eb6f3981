"""The bytes of the weights and optimizer state of the model that `fit` trains. Its gradients are inside the graph."""

import math
import re
from typing import Any
from weakref import ref

import keras

from otel_framework.instrumentor import Hooks, ModelSize


class FittedModel:
    def __init__(self, hooks: Hooks) -> None:
        self._model: Any = lambda: None  # a weak reference
        hooks.watch("keras:callbacks.CallbackList.on_epoch_begin", after=self._epoch_began)

    def _epoch_began(self, args: tuple[Any, ...]) -> None:
        if (model := args[0]._model) is not None:
            self._model = ref(model)

    def measure(self) -> list[ModelSize]:
        if (model := self._model()) is None:
            return []
        state = getattr(getattr(model, "optimizer", None), "variables", ())
        return [ModelSize(None, _size(model.weights), None, _size(state))]


def _size(variables: Any) -> int:
    """A variable's shape and dtype are known to Keras itself, so the back end is not asked."""
    plain = (each for each in variables if isinstance(each, keras.Variable))
    return sum(math.prod(each.shape) * int(re.sub(r"\D*(\d*).*", r"\1", each.dtype) or 8) for each in plain) // 8
