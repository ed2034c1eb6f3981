"""The questions that the core asks of a framework. An adapter overrides those that it can answer."""

from collections.abc import Callable, Collection
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_framework.names import BACKWARD, CHECKPOINT, DATA, FORWARD, OPTIMIZER

if TYPE_CHECKING:
    from otel_framework.recording.hooks import Hooks


class Mode(NamedTuple):
    """How a model is being called."""

    gradients: bool
    training: bool


class Role(Enum):
    """What a thread does for the job."""

    LOOP = "may run a loop of its own"
    BACKWARD = "runs part of another thread's backward pass"
    SILENT = "does work that another thread is already timing"


class Placement(NamedTuple):
    rank: int
    world_size: int


class Framework:
    """No method may import another framework, initialise a device, synchronise or read a tensor's value."""

    name = ""
    version = ""
    traced: Collection[str] = (DATA, FORWARD, BACKWARD, OPTIMIZER, CHECKPOINT)  # the hooks that must ask `tracing`

    def attach(self, hooks: "Hooks") -> None:
        """Say where the phases are."""
        raise NotImplementedError

    def rows(self, value: object) -> int | None:
        """The first dimension of `value`, if it is one of the framework's tensors."""
        return None

    def mode(self, model: Any) -> Mode | None:
        """How `model` is being called; None if it has no weights, like a loss or a transform."""
        return Mode(gradients=True, training=True)

    def tracing(self) -> bool:
        """Whether calls on this thread build a graph instead of doing work."""
        return False

    def role(self, subject: object) -> Role:
        """Asked at a thread's first hooked call; `subject` is that call's first argument."""
        return Role.LOOP

    def placement(self) -> Placement | None:
        """This process's rank, once the framework knows it."""
        return None

    def asynchronous(self) -> str | None:
        """What runs the work after the host has moved on (`cuda`), if anything. Called off the training thread."""
        return None

    # For compilers that trace Python bytecode: a function that they fold to True. It is the only thing that a
    # wrapper calls while it is being traced.
    compiling: Callable[[], bool] = bool

    def shield(self, function: Callable[..., Any], *, callees: bool) -> None:
        """Keep such a compiler from compiling `function`, and what it calls if `callees`."""
