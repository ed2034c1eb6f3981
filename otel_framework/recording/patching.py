"""Replaces attributes of a framework as its modules are imported, and puts them back."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_framework.recording.wrapping import Hook

_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self.hooks: list[Hook] = []
        self._made: list[tuple[Any, str, Any, Any]] = []
        self._undone = False

    def add(self, purpose: str, targets: tuple[str, ...], make: Callable[[Any, Hook], Any]) -> Hook:
        """Bind `make(original, hook)` to each `module:dotted.name`, once that module is imported.

        All targets must name the same function, in the same module. A missing one skips the hook.
        """
        import wrapt

        hook = Hook(purpose, targets[0].replace(":", "."))
        self.hooks.append(hook)

        def apply(module: ModuleType) -> None:
            if self._undone:
                return
            try:
                places = [_locate(module, target.partition(":")[2]) for target in targets]
                replacement = make(getattr(*places[0]), hook)
                for owner, name in places:
                    self.set(owner, name, replacement)
                hook.turn_on()
            except Exception as error:
                hook.turn_off(f"not as expected in this version: {error}")

        wrapt.register_post_import_hook(apply, targets[0].partition(":")[0])
        return hook

    def set(self, owner: Any, name: str, replacement: Any) -> None:
        if self._undone:
            return
        if isinstance(inspect.getattr_static(owner, name, None), staticmethod):
            replacement = staticmethod(replacement)
        original = vars(owner).get(name, _INHERITED)
        setattr(owner, name, replacement)
        self._made.append((owner, name, original, replacement))

    def undo(self) -> None:
        self._undone = True
        for hook in self.hooks:
            hook.turn_off("uninstrumented")
        while self._made:
            owner, name, original, replacement = self._made.pop()
            if vars(owner).get(name) is not replacement:
                continue  # someone has wrapped ours, which now only passes calls through
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def _locate(module: ModuleType, path: str) -> tuple[Any, str]:
    *parents, name = path.split(".")
    owner = module
    for parent in parents:
        owner = getattr(owner, parent)
    getattr(owner, name)
    return owner, name
