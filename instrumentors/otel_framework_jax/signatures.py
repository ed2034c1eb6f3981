"""What a jitted function has been compiled for."""

from typing import Any

import jax

from otel_framework.instrumentor import Argument, Memo, Signature, by_name, flattened, tensor_argument, value_argument

_was_compiled = Memo(lambda function: False)


def of_a_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature:
    jitted = args[0]
    named = by_name(jitted._source, args[1:], kwargs)
    static = {each for option in jitted._options.values() for each in _as_a_list(option)}
    arguments: dict[str, Argument] = {}
    for place, (name, value) in enumerate(named.items()):
        if name in static or place in static:
            arguments |= flattened({name: value}, value_argument)
        else:
            leaves = jax.tree_util.tree_leaves_with_path(value)
            arguments |= {name + jax.tree_util.keystr(path): _describe(leaf) for path, leaf in leaves}
    is_new = not _was_compiled(jitted._source)
    _was_compiled.set(jitted._source, True)
    return Signature(arguments, is_new, jitted._made_at)


def _as_a_list(option: Any) -> list[Any]:
    return list(option) if isinstance(option, list | tuple | set) else [option]


def _describe(leaf: Any) -> Argument:
    """A Python number that is not static is traced, so only its type matters."""
    return tensor_argument(getattr(leaf, "dtype", type(leaf).__name__), getattr(leaf, "shape", ()))
