"""JAX's array operations: which they are, how to spell their arguments, and how to rebuild them."""

from typing import Any

import jax
from jax import numpy as jnp
from jax._src import array, core

from otel_framework.instrumentor import Named, Operations, Tensor


class JaxOperations(Operations):
    root, tensor_class = "jax", "Array"
    namespaces = ("numpy", "numpy.linalg", "numpy.fft", "nn", "lax", "random")
    homes = tuple(
        f"jax.{src}{home}" for home in ("numpy", "nn", "lax", "random", "ops.special") for src in ("", "_src.")
    )
    preset = {
        "numpy": """add subtract multiply divide matmul dot einsum tensordot concatenate stack split reshape transpose
            squeeze expand_dims take take_along_axis where sum mean var max min argmax cumsum exp log sqrt square power
            abs maximum minimum clip tanh tril triu""",
        "nn": "relu gelu silu leaky_relu sigmoid tanh softmax log_softmax logsumexp one_hot dot_product_attention",
        "lax": "dot_general conv_general_dilated rsqrt top_k",
    }
    replay_only = {
        "lax": "is_finite",
        **dict.fromkeys(("image", "lax.linalg", "ops", "scipy.fft", "scipy.linalg", "scipy.ndimage"), "*"),
        **dict.fromkeys(("scipy.signal", "scipy.special"), "*"),
    }
    sees_traces = True
    keys = {array.ArrayImpl: lambda value: (value.aval, value.sharding)}

    def owner(self, namespace: str) -> Any:
        return array.ArrayImpl if namespace == self.tensor_class else super().owner(namespace)

    def defines(self, function: Any) -> bool:
        return isinstance(function, jnp.ufunc) or super().defines(function)

    def describe(self, value: Any) -> Tensor | Named | None:
        if not isinstance(value, array.ArrayImpl | core.Tracer) or not hasattr(value.aval, "shape"):
            return None
        shape, device = tuple(size if type(size) is int else -1 for size in value.aval.shape), None
        if not isinstance(value, core.Tracer):
            devices = value.sharding.device_set
            first = min(devices, key=lambda each: each.id)
            device = first.platform + (f":{first.id}" if len(devices) == 1 else "")
        return Tensor(shape, str(value.aval.dtype), device)

    def tensor(self, array: Any, dtype: str, device: str | None) -> Any:
        if dtype.startswith("key"):
            return jax.random.split(jax.random.key(int(array.sum())), array.shape)
        return jax.device_put(jnp.asarray(array, dtype), device and self.place(device))

    def dtype(self, name: str) -> Any:
        return jnp.dtype(name)

    def place(self, name: str) -> Any:
        platform, _, index = name.partition(":")
        return jax.devices(platform)[int(index or 0)]

    def array(self, value: Any) -> Any:
        return jax.random.key_data(value) if str(value.dtype).startswith("key") else value
