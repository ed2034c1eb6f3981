"""What a `tf.function` is being traced for."""

from typing import Any

from tensorflow.python.framework import tensor

from otel_framework.instrumentor import Argument, Signature, flattened, tensor_argument, value_argument


def of_a_trace(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature:
    function_type, options = args[0], args[3]
    values = {name: _as_values(each.type_constraint) for name, each in function_type.parameters.items()}
    return Signature(flattened(values, _describe), is_new=not options.function_cache)


def _as_values(trace_type: Any) -> Any:
    """TensorFlow has a type of its own for each container and constant."""
    match type(trace_type).__name__:
        case "Literal":
            return trace_type.value
        case "Weakref":
            return trace_type._ref()
        case "Tuple":
            return tuple(map(_as_values, trace_type.components))
        case "List":
            return list(map(_as_values, trace_type.components_tuple.components))
        case "Dict":
            return {key: _as_values(each) for key, each in trace_type.mapping.items()}
    return trace_type if isinstance(trace_type, tensor.DenseSpec) else None


def _describe(value: Any) -> Argument:
    if isinstance(value, tensor.DenseSpec):
        return tensor_argument(value.dtype.name, value.shape if value.shape.rank is not None else [...])
    return value_argument(value)
