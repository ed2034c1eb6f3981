"""A session's API tracing, where it was asked for."""

import math
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

from otel_framework.calls.capture import CallFile
from otel_framework.calls.choice import read_choice
from otel_framework.calls.table import Table
from otel_framework.calls.tracer import Tracer
from otel_framework.distro.adapter import Framework
from otel_framework.distro.manual import api_roots
from otel_framework.recording.hooks import Hooks
from otel_framework.runs.layout import CALLS_FILE, folder_name

if TYPE_CHECKING:
    from otel_framework.distro.session import Session

CALLS_SHARE = 0.25  # of one process's room, for the file that all share; each new worker may bring new shapes


class ApiCalls:
    def __init__(self, session: "Session", directory: Path, problems: list[str]) -> None:
        chosen, unreadable = read_choice(session.settings.apis, directory)
        problems += unreadable
        self.table = Table(session.ensure_started, lambda reason: session.process.aggregator.drop(reason))
        self.tracer = Tracer(chosen, api_roots(), self.table)
        self.file: CallFile | None = None
        self._session, self._directory = session, directory
        self._place_the_file()

    def _place_the_file(self) -> None:
        """A rank may learn its run's id only at its first record."""
        session, named, path = self._session, self._session.settings.calls_file, None
        if named.lower() not in ("", "none"):
            path = self._directory / named
        elif not named and session.runs is not None:
            path = session.runs / folder_name(session.identifier.run_id) / CALLS_FILE
        if path is not None and (self.file is None or self.file.path != path):
            limit = math.inf if named else CALLS_SHARE * session.settings.folder_mib * 2**20
            self.file = CallFile(path, limit, lambda lines: session.process.aggregator.drop("distinct calls", lines))

    def attach(self, framework: Framework, hooks: Hooks, operations_class: str) -> None:
        """In place of `Framework.attach`."""
        try:
            operations = pkgutil.resolve_name(operations_class)()
        except (ImportError, AttributeError, KeyError) as error:
            hooks.patches.begin("api", framework.name).turn_off(f"not as expected in this version: {error}")
            framework.attach(hooks)
        else:
            self.tracer.prepare(hooks, operations)
            framework.attach(hooks)
            self.tracer.attach(hooks, operations)

    def capture(self, *, last_chance: bool) -> None:
        self._place_the_file()
        if self.file is None:
            self.table.uncaptured.clear()
        else:
            self.file.append(self.table.uncaptured, last_chance=last_chance)
