"""`instrument()`: what the launcher does, from inside a running process."""

import os
import re
import sys
from importlib.metadata import EntryPoint, entry_points

from otel_framework.diagnostics import guard
from otel_framework.distro import session

_watching_cells = False


def instrumentors() -> list[EntryPoint]:
    """Ours, and those of packages built on us. Loading any other would import its library."""

    def built_on_us(entry: EntryPoint) -> bool:
        names = [entry.dist.name, *(entry.dist.requires or ())] if entry.dist else []
        return any(re.match(r"otel[-_]framework($|[^\w-])", name) for name in names)

    return [entry for entry in entry_points(group="opentelemetry_instrumentor") if built_on_us(entry)]


def api_roots() -> dict[str, str]:
    """The Operations class for each first part that an API's name may have."""
    classes = [cls for entry in instrumentors() if getattr(cls := entry.load(), "operations", "")]
    return {root: cls.operations for cls in classes for root in (cls.module, *cls.aliases)}


def disabled(entry: EntryPoint) -> bool:
    names = {name.strip() for name in os.environ.get("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "").split(",")}
    return bool(names & {"*", entry.name})


def instrument_process() -> None:
    global _watching_cells
    with guard("starting"):
        if (running := session.start()) is None:
            return
        for entry in instrumentors():
            with guard(f"loading the {entry.name} instrumentor"):
                if not disabled(entry) and not (instrumentor := entry.load()()).is_instrumented_by_opentelemetry:
                    instrumentor.instrument()
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if shell is not None and not _watching_cells:
            _watching_cells = True
            shell.events.register("post_run_cell", lambda result: running.process.end_cell(result.error_in_exec))
