"""Seeded values for a call's tensors, chosen to be valid for its op."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from otel_framework.calls.lines import Call, Named, Tensor
from otel_framework.calls.operations import Operations

UNKNOWN_SIZE = 2
# If the op refuses the integers of one attempt, it gets those of the next.
ATTEMPTS = ("varied", "ones", "zeros")

_DTYPE = re.compile(r"bool_?|u?int\d*|b?float\d*(_e\d\w+)?|complex\d*|key<\w+>")
_TAKES_A_SHAPE = re.compile("zeros|ones|full|fill|empty|eye|rand(?!int)|normal|uniform")
_DIVIDES = re.compile("div|mod|remainder|pow|gcd|lcm|repeat")
_NEEDS_DEFINITE = re.compile("cholesky|inv|solve|det|eigh|eigvalsh")
_NEEDS_POSITIVE = re.compile(
    "log|sqrt|pow|cross_entropy|acos|asin|atanh|gamma|bernoulli|multinomial|norm|kl_div|erfinv"
)


class CannotRebuild(Exception):
    """The call cannot be rebuilt. The message says why."""


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | slice):
        for item in (value.start, value.stop, value.step) if isinstance(value, slice) else value:
            yield from leaves(item)
    else:
        yield value


def check_size(call: Call, most: int) -> None:
    values = [*call.args, *call.kwargs.values()]
    elements = sum(math.prod(map(abs, each.shape)) for each in leaves(values) if isinstance(each, Tensor))
    if not elements and _TAKES_A_SHAPE.search(call.api):
        shape = next((each for each in values if isinstance(each, list | tuple)), call.args)
        elements = math.prod(abs(each) or 1 for each in shape if type(each) is int)
    if elements > most:
        raise CannotRebuild(f"the call's tensors have over {most:,} elements; --max-elements raises the limit")


class Inputs:
    def __init__(self, call: Call, operations: Operations, seed: int, device: str | None, attempt: str) -> None:
        self._operations, self._device, self._attempt = operations, device, attempt
        self._name = call.api.rpartition(".")[2]
        self._random = np.random.RandomState(seed)  # its stream is the same in every NumPy
        self._leaves = list(leaves([*call.args, *call.kwargs.values()]))

    def build(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self.build, value))
        if isinstance(value, slice):
            return slice(*map(self.build, (value.start, value.stop, value.step)))
        if isinstance(value, Tensor):
            return self._operations.tensor(self._array(value), value.dtype, self._device)
        return self._named(value) if isinstance(value, Named) else value

    def _named(self, value: Named) -> Any:
        name = value.name.rpartition(".")[2]
        if value.kind == "Place":
            return self._operations.place(self._device or value.name)
        if value.kind == "Object" or not _DTYPE.fullmatch(name):
            raise CannotRebuild(f"{value.kind}({value.name}) cannot be rebuilt")
        if value.kind == "type" and value.name.startswith("numpy."):
            return np.dtype(name).type
        python = {"int": int, "float": float, "bool": bool, "complex": complex}
        return python[name] if value.kind == "type" and value.name in python else self._operations.dtype(name)

    def _array(self, tensor: Tensor) -> Any:
        if not _DTYPE.fullmatch(tensor.dtype):
            raise CannotRebuild(f"tensors of {tensor.dtype!r:.40} cannot be rebuilt")
        shape, random = [UNKNOWN_SIZE if size < 0 else size for size in tensor.shape], self._random
        if tensor.dtype.startswith("bool"):
            mask = np.asarray(random.uniform(size=shape) < 0.5)
            mask.flat[:1] = True  # so that something is selected
            return mask
        if "int" in tensor.dtype or tensor.dtype.startswith("key"):
            low, high = {"ones": (1, 2), "zeros": (0, 1)}.get(self._attempt) or self._range(tensor)
            return np.asarray(random.randint(low, high, shape, "int64"))
        values = np.asarray(random.uniform(0.1 if _NEEDS_POSITIVE.search(self._name) else -0.9, 0.9, shape))
        if _NEEDS_DEFINITE.search(self._name) and len(shape) > 1 and shape[-1] == shape[-2]:
            values = values @ values.swapaxes(-1, -2) + np.eye(shape[-1])
        return values + 1j * random.uniform(-0.9, 0.9, shape) if "complex" in tensor.dtype else values

    def _range(self, tensor: Tensor) -> tuple[int, int]:
        """An index or a label is valid along any axis if it is below the smallest size of the other tensors."""
        if _DIVIDES.search(self._name):
            return 1, 5
        others = [each for each in self._leaves if isinstance(each, Tensor) and each is not tensor]
        sizes = [size for each in others for size in each.shape if size > 0]
        return 0, min(100, *(sizes or [each for each in self._leaves if type(each) is int and each > 1] or [8]))
