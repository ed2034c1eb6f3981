"""`optax.MultiSteps`, which updates once in several calls."""

from typing import Any

from otel_framework.instrumentor import Accumulation, Hooks, Memo

_MULTI_STEPS = "optax:MultiSteps"


def attach(hooks: Hooks) -> None:
    known = Memo(_accumulation)

    def restarted(args: tuple[Any, ...]) -> None:
        if (accumulation := known(args[0])) is not None:
            accumulation.calls = 0

    hooks.watch(f"{_MULTI_STEPS}.init", after=restarted)
    hooks.accumulate(f"{_MULTI_STEPS}.update", accumulation=lambda args: known(args[0]))


def _accumulation(optimizer: Any) -> Accumulation | None:
    """None where the job gave a schedule, which depends on a count that is on the device."""
    schedule = optimizer._every_k_schedule
    is_constant = getattr(schedule, "__qualname__", "") == "MultiSteps.__init__.<locals>.<lambda>"
    return Accumulation(every) if is_constant and (every := schedule(0)) > 1 else None
