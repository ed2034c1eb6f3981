"""`keras.ops`. Its tensors are those of its back end."""

import pkgutil
from typing import Any

import keras

from otel_framework.instrumentor import Named, Operations, Tensor
from otel_framework_keras.adapter import BACK_ENDS


class KerasOperations(Operations):
    root = "keras"
    namespaces = ("ops",)
    homes = ("keras.src.ops.numpy", "keras.src.ops.nn", "keras.src.ops.math", "keras.src.ops.linalg")
    replay_only = {
        "ops": """*cast convert_to_numpy convert_to_tensor get_item is_tensor rearrange scatter* shape slice*
            stop_gradient unstack""",
        "activations": "*elu* exponential glu hard_* linear log_* mish s[iopqw]* tanh* threshold",
        **dict.fromkeys(("ops.image", "random"), "*"),
    }

    def __init__(self) -> None:
        on = keras.backend.backend()
        self._beneath = pkgutil.resolve_name(f"otel_framework_{on}.operations:{BACK_ENDS[on]}Operations")()
        self.preset = {
            "ops": "matmul einsum add multiply mean sum reshape transpose concatenate relu gelu softmax conv"
        }
        self.sees_traces = self._beneath.sees_traces

    def describe(self, value: Any) -> Tensor | Named | None:
        if isinstance(value, keras.Variable | keras.KerasTensor):
            return Tensor(tuple(-1 if size is None else size for size in value.shape), value.dtype)
        return self._beneath.describe(value)  # type: ignore[no-any-return]

    def seed(self, seed: int) -> None:
        keras.utils.set_random_seed(seed)

    def tensor(self, array: Any, dtype: str, device: str | None) -> Any:
        return self._beneath.tensor(array, dtype, device)

    def dtype(self, name: str) -> Any:
        return name

    def array(self, value: Any) -> Any:
        return keras.ops.convert_to_numpy(value)
