"""What the core asks of a framework to trace and replay its calls. It is loaded only for those."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from otel_framework.calls.lines import Named, Tensor

if TYPE_CHECKING:
    from otel_framework.recording.hooks import Hooks
    from otel_framework.recording.wrapping import Hook

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_OTHERS = ("neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge", "getitem", "setitem")
OPERATORS = frozenset(f"__{name}__" for name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS))
# Methods that no function is named after.
_METHODS = frozenset({"view", "to", "astype", "contiguous", "expand", "expand_as", "repeat", "float", "long", "copy_"})
_BEYOND_TENSORS = re.compile(
    "load|save|file|dump|print|hook|memory|storage|dlpack|buffer|callback|feed|seed|state(?!less)"
    "|^is_|^[sg]et_|^enable|^disable"
)


class Operations:
    root = ""  # the framework's module
    tensor_class = "Tensor"
    namespaces: Collection[str] = ()  # where its tensor operations are, below the root; "" is the root itself
    homes: tuple[str, ...] = ()  # the beginnings of the names of the modules that define them
    preset: Mapping[str, str] = {}  # its common operations, by namespace
    sees_traces = False  # calls are recorded while a graph is traced, since they never run otherwise
    # By exact type: a function that returns a cheap hashable key. Values that are described differently need different
    # keys.
    keys: Mapping[type, Callable[[Any], Any]] = {}
    # True while the job could observe a read of a tensor's shape. `keys` is then skipped, and only `describe` reads it.
    watched: Callable[[], bool] = bool

    # Tracing

    def describe(self, value: Any) -> Tensor | Named | None:
        """Describes a tensor, dtype or device for the call file. It must not read a tensor's value."""
        raise NotImplementedError

    def defines(self, function: Any) -> bool:
        """Whether this function, from one of the namespaces, is a tensor operation."""
        return str(getattr(function, "__module__", "")).startswith(self.homes)

    def can_wrap(self, name: str) -> bool:
        """False for an operation whose wrapper would change results. Globs and presets leave it out."""
        return True

    def owner(self, namespace: str) -> Any:
        """What to set a wrapper on. Raises AttributeError."""
        found = sys.modules[self.root]
        for part in filter(None, namespace.split(".")):
            found = getattr(found, part)
        return found

    def replaced(self, old: Any, new: Any) -> None:
        """Update any table that refers to `old` by identity.

        Called with the arguments swapped when `old` is restored.
        """

    def attached(self, hooks: "Hooks", hook: "Hook") -> None:
        """Override this to call `hooks.withdraw(hook)` at a point where the wrappers become unsafe."""

    def is_operation(self, namespace: str, name: str) -> bool:
        """Whether the API only computes on tensors.

        Globs match only such APIs, and replay runs only these by default.
        """
        if namespace == self.tensor_class and name in OPERATORS | _METHODS:
            return is_function(self.owner(namespace), name)
        if name.startswith("_") or _BEYOND_TENSORS.search(name):
            return False
        if namespace == self.tensor_class:
            has_function = any(self.is_operation(each, name.rstrip("_")) for each in self.namespaces)
            return has_function and is_function(self.owner(namespace), name)
        try:
            owner = self.owner(namespace) if namespace in self.namespaces else None
        except AttributeError:
            return False
        return owner is not None and is_function(owner, name) and self.defines(getattr(owner, name))

    # Replay

    def seed(self, seed: int) -> None:
        """Seed the framework's random operations."""

    def tensor(self, array: Any, dtype: str, device: str | None) -> Any:
        """A tensor of this dtype with a NumPy array's values."""
        raise NotImplementedError

    def dtype(self, name: str) -> Any:
        return getattr(sys.modules[self.root], name)

    def place(self, name: str) -> Any:
        return name

    def array(self, value: Any) -> Any:
        """A tensor's values, for NumPy."""
        return value.numpy()


def is_function(owner: Any, name: str) -> bool:
    """Not a constant, a property, a class or a module."""
    found = inspect.getattr_static(owner, name, None) if inspect.isclass(owner) else getattr(owner, name, None)
    return callable(found) and not inspect.isclass(found) and not isinstance(found, staticmethod)
