"""TensorFlow's tensor operations: which they are, how to spell their arguments, and how to rebuild them."""

from typing import Any

import tensorflow as tf
from tensorflow.python.framework import dtypes, ops, tensor, tensor_shape
from tensorflow.python.ops import variables

from otel_framework.instrumentor import Named, Operations, Tensor

_FAMILIES = "math array nn linalg clip random stateless_random special_math sort embedding signal spectral ctc"


class TensorFlowOperations(Operations):
    root = "tensorflow"
    namespaces = ("", "math", "nn", "linalg", "signal", "random")
    homes = tuple(f"tensorflow.python.ops.{gen}{family}" for family in _FAMILIES.split() for gen in ("", "gen_"))
    preset = {
        "": """add subtract multiply divide matmul einsum tensordot concat stack split reshape transpose squeeze
            expand_dims cast gather where one_hot reduce_sum reduce_mean reduce_max reduce_min argmax cumsum exp sqrt
            square pow abs maximum minimum clip_by_value tanh sigmoid""",
        "math": "log rsqrt top_k",
        "nn": """relu gelu silu leaky_relu tanh sigmoid softmax log_softmax bias_add convolution conv2d max_pool
            avg_pool batch_normalization moments dropout embedding_lookup softmax_cross_entropy_with_logits
            sparse_softmax_cross_entropy_with_logits sigmoid_cross_entropy_with_logits""",
    }
    replay_only = {
        "": "constant convert_to_tensor dynamic_partition dynamic_stitch ensure_shape histogram_* is_tensor roll",
        "math": "bincount confusion_matrix is_finite is_inf is_nan is_non_decreasing is_strictly_increasing",
        "linalg": "set_diag",
        "dtypes": "cast complex saturate_cast",
        **dict.fromkeys(("bitwise", "image", "nn.experimental", "sets"), "*"),
    }
    sees_traces = True
    keys = {ops.EagerTensor: lambda value: (value._shape_tuple(), value._datatype_enum(), value.device)}

    def describe(self, value: Any) -> Tensor | Named | None:
        if isinstance(value, dtypes.DType):
            return Named("Dtype", value.name)
        # Keras's variables are no tf.Variable, and convert themselves.
        if isinstance(value, tensor.Tensor | variables.Variable) or hasattr(type(value), "__tf_tensor__"):
            shape = tensor_shape.TensorShape(getattr(value, "shape", None))
            if shape.rank is not None:
                device = value.device.rpartition("device:")[2] if type(value) is ops.EagerTensor else None
                return Tensor(
                    tuple(-1 if size is None else size for size in shape), dtypes.as_dtype(value.dtype).name, device
                )
        return None

    def seed(self, seed: int) -> None:
        tf.random.set_seed(seed)

    def tensor(self, array: Any, dtype: str, device: str | None) -> Any:
        with tf.device(device):
            return tf.cast(array, dtype)
