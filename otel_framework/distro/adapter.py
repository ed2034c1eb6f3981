"""The base class of an instrumentor's adapter."""

from otel_framework.profiling.driver import Profiler
from otel_framework.recording.framework import BaseFramework
from otel_framework.recording.hooks import Hooks


class Framework(BaseFramework):
    """Says where a framework's phases are, and answers the questions of `BaseFramework`."""

    def attach(self, hooks: Hooks) -> None:
        """Say where the phases are."""
        raise NotImplementedError

    def profiler(self) -> Profiler | None:
        """A driver of the framework's own profiler, for one capture."""
        return None
