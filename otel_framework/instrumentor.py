"""Everything that an instrumentor needs from the core. docs/architecture.md shows how to write one."""

import pkgutil
from collections.abc import Collection
from types import ModuleType
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from otel_framework.diagnostics import guard
from otel_framework.distro import session
from otel_framework.recording.framework import Framework, Mode, Placement, Role
from otel_framework.recording.hooks import Hooks

__all__ = ["Framework", "FrameworkInstrumentor", "Hooks", "Mode", "Placement", "Role"]


class FrameworkInstrumentor(BaseInstrumentor):
    """Waits for the job to import `module`, and only then loads `adapter`, which may import it too."""

    module: str
    adapter: str  # `package.module:Class`, a Framework

    _request: object | None = None
    _attached: Framework | None = None

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()  # a framework is found by its import, whatever its distribution is called

    def _instrument(self, **kwargs: Any) -> None:
        with guard(f"waiting for {self.module}"):
            if (running := session.start()) is None:
                return
            import wrapt

            self._request = request = object()

            def attach(module: ModuleType) -> None:
                if self._request is request:  # an import hook cannot be taken back
                    with guard(f"instrumenting {self.module}"):
                        self._attached = pkgutil.resolve_name(self.adapter)()
                        running.attach(self._attached)

            wrapt.register_post_import_hook(attach, self.module)

    def _uninstrument(self, **kwargs: Any) -> None:
        attached, self._attached, self._request = self._attached, None, None
        if attached is not None and (running := session.start()) is not None:
            running.detach(attached)
