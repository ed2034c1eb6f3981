"""PaddlePaddle's tensor operations: which they are, how to spell their arguments, and how to rebuild them."""

import inspect
from typing import Any

import paddle
from paddle import in_dynamic_mode
from paddle.base import core

from otel_framework.instrumentor import Named, Operations, Tensor


def _key(tensor: Any) -> Any:
    return tuple(tensor.shape), tensor.dtype.value, tensor._place_str


class PaddleOperations(Operations):
    root = "paddle"
    namespaces = ("", "nn.functional", "linalg", "fft", "signal")
    homes = ("paddle.tensor.", "paddle.nn.functional.", "paddle.fft", "paddle.signal", "paddle.base.dygraph.generated")
    preset = {
        "": """add add_n subtract multiply divide matmul bmm einsum concat stack split flatten reshape transpose squeeze
            unsqueeze cast gather index_select where sum mean max min argmax topk sort cumsum exp log sqrt rsqrt pow abs
            square clip tanh tril triu""",
        "nn.functional": """linear conv1d conv2d conv3d conv2d_transpose embedding relu gelu silu sigmoid tanh softmax
            log_softmax layer_norm batch_norm normalize dropout max_pool2d avg_pool2d adaptive_avg_pool2d interpolate
            pad one_hot scaled_dot_product_attention cross_entropy mse_loss l1_loss binary_cross_entropy
            binary_cross_entropy_with_logits""",
        "Tensor": """__add__ __sub__ __mul__ __truediv__ __matmul__ __eq__ __ne__ matmul sum mean reshape transpose
            astype""",
    }
    replay_only = {
        "": "*_window check_shape is_complex is_empty is_floating_point is_integer is_tensor tensor",
        "Tensor": "set_ set_value top_p_sampling",
        "audio.functional": "compute_fbank_matrix create_dct *_frequencies get_window hz_to_mel mel_to_hz power_to_db",
        "compat": "equal max median min nanmedian slogdet sort split unique",
        "geometric": "reindex_* *sample_neighbors segment_* send_*",
        "incubate": "graph_* identity_loss segment_* softmax_mask_fuse*",
        "incubate.nn.functional": """fused_* moe_* *_attention variable_length_memory_efficient_attention swiglu
            fused_feedforward blha_get_max_len int_bincount""",
        "metric": "accuracy",
        "nn.functional.flash_attention": "flash* calc_reduced_attention_scores scaled_dot_product_attention",
        "nn.quant": "apply_per_channel_scale llm_int8_linear weight_*",
        "nn.utils": "clip_grad_* parameters_to_vector vector_to_parameters",
        "vision.ops": "box_coder decode_jpeg deform_conv2d *_proposals *nms prior_box *roi_* yolo_*",
        "vision.transforms": """adjust_* affine *crop erase [hv]flip normalize pad perspective resize rotate
            to_grayscale to_tensor""",
    }
    keys = dict.fromkeys((paddle.Tensor, paddle.base.framework.EagerParamBase), _key)
    watched = staticmethod(lambda: not in_dynamic_mode())

    def describe(self, value: Any) -> Tensor | Named | None:
        if isinstance(value, paddle.Tensor):
            return Tensor(tuple(value.shape), _name(value.dtype), _place(value.place))
        if isinstance(value, core.DataType | core.VarDesc.VarType):
            return Named("Dtype" if isinstance(value, core.DataType) else "VarType", _name(value))
        return Named("Place", _place(value)) if isinstance(value, core.Place) else None

    def defines(self, function: Any) -> bool:
        return super().defines(function) or (inspect.isbuiltin(function) and hasattr(paddle._C_ops, function.__name__))

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    def tensor(self, array: Any, dtype: str, device: str | None) -> Any:
        return paddle.to_tensor(array, place=device).astype(dtype)

    def array(self, value: Any) -> Any:
        dense = value.to_dense() if value.is_sparse() else value
        return (dense.astype("float32") if _name(dense.dtype).startswith(("bfloat", "float8")) else dense).numpy()


def _name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


def _place(place: Any) -> str:
    return str(place).removeprefix("Place(").removesuffix(")")
