"""Counts a token model's input from its shape, and estimates the model's arithmetic for each token."""

from typing import Any
from weakref import ref

import torch
from torch import nn

from otel_framework.instrumentor import Signals, TokenModel, reading
from otel_framework_torch import parameters
from otel_framework_torch.scalars import is_plain, methods

_IDS = (torch.int64, torch.int32)
# A token meets only some experts, and a flat shard does not show the size of the whole.
_SPARSE_OR_SHARDED = ("expert", "moe", "fullyshardeddataparallel", "deepspeed")


class Tokens:
    def __init__(self, signals: Signals) -> None:
        self.is_counting = False
        self._signals = signals
        self._model: Any = lambda: None  # a weak reference to the first; a second may be a teacher, or for positions
        self._length = 0

    def consider(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._model() is None and _shape(args, kwargs) is not None:
            has_embedding = any(isinstance(layer, nn.Embedding) for _, layer in parameters.modules(model))
            with torch._C.DisableTorchFunction():
                if has_embedding and any(weight.requires_grad for _, weight in parameters.named(model).values()):
                    self._model, self.is_counting = ref(model), True

    def count(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if model is self._model() and (shape := _shape(args, kwargs)) is not None:
            self._length = shape[1]
            self._signals.note(reading.TOKENS, shape[0] * shape[1])

    def describe(self, models: list[Any]) -> None:
        weights = {key: weight for model in models for key, (_, weight) in parameters.named(model).items()}
        device = next((each.device for each in weights.values() if each.is_cuda), None)
        name = None if device is None else torch.cuda.get_device_name(device)
        layers = [layer for model in models for _, layer in parameters.modules(model)] if self.is_counting else []
        self._signals.note(reading.MODEL, TokenModel(self._flops(weights, layers) if layers else None, name))

    def _flops(self, weights: dict[int, Any], layers: list[Any]) -> int | None:
        """A token costs 2 operations for each weight going forward, and 2 or 4 going back. Lookups cost none."""
        if any(word in type(layer).__name__.lower() for layer in layers for word in _SPARSE_OR_SHARDED):
            return None
        own = [(layer, id(layer._parameters.get("weight"))) for layer in layers]
        tables = {key for layer, key in own if isinstance(layer, nn.Embedding)}
        tables -= {key for layer, key in own if isinstance(layer, nn.Linear)}
        used = (each for key, each in weights.items() if key not in tables and not nn.parameter.is_lazy(each))
        flops = sum(methods.numel(each) * (6 if each.requires_grad else 4) for each in used)
        return int(flops + 12 * _attention_width(layers) * self._length)


def _attention_width(layers: list[Any]) -> int:
    """Summed over the layers."""
    config = next((each for layer in layers if (each := vars(layer).get("config")) is not None), None)
    depth, width = (getattr(config, name, None) for name in ("num_hidden_layers", "hidden_size"))
    if type(depth) is int and type(width) is int:
        return depth * width
    return sum(layer.embed_dim for layer in layers if isinstance(layer, nn.MultiheadAttention))


def _shape(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, ...] | None:
    ids: Any = kwargs.get("input_ids", args[0] if args else None)
    with torch._C.DisableTorchFunction():
        return tuple(ids.shape) if is_plain(ids) and ids.dtype in _IDS and ids.ndim == 2 else None
