"""The bytes of the weights that a job's optimizers update, of their gradients, and of the optimizers' state."""

import math
from collections.abc import Iterable
from typing import Any

import paddle

from otel_framework.instrumentor import ModelSize


def weights_of(optimizer: Any) -> list[Any]:
    listed = vars(optimizer).get("_parameter_list") or ()
    return [weight for each in listed for weight in (each["params"] if type(each) is dict else [each])]


def measure(optimizers: list[Any]) -> list[ModelSize]:
    weights = [each for optimizer in optimizers for each in weights_of(optimizer) if isinstance(each, paddle.Tensor)]
    tables = [table for optimizer in optimizers for table in vars(optimizer).get("_accumulators", {}).values()]
    gradients, state = (each._grad_ivar() for each in weights), (each for table in tables for each in table.values())
    return [ModelSize(None, _size(weights), _size(gradients), _size(state))] if weights else []


def _size(values: Iterable[Any]) -> int:
    tensors = {id(each): each for each in values if isinstance(each, paddle.Tensor) and each._is_initialized()}
    return sum(math.prod(each.shape) * paddle.base.core.size_of_dtype(each.dtype) for each in tensors.values())
