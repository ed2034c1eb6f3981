"""Starts everything once, and sees it through forks and to the exit."""

import atexit
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from otel_framework import diagnostics, settings
from otel_framework.calls.choice import adopt_paddle_flag
from otel_framework.diagnostics import guard
from otel_framework.distro.adapter import Framework
from otel_framework.recording import recorder
from otel_framework.recording.framework import frameworks
from otel_framework.recording.hooks import Hooks
from otel_framework.recording.markers import shield_markers

if TYPE_CHECKING:
    from otel_framework.distro.api_calls import ApiCalls
    from otel_framework.runs.layout import Ending

EXPORT_WAIT_SECONDS = 1.2
STUCK_EXPORT_WAIT_SECONDS = 0.05

_started = False
_session: "Session | None" = None


def start(*, replace_providers: bool = False) -> "Session | None":
    """The process's session; None where OTEL_SDK_DISABLED is set."""
    global _started, _session
    if not _started:
        _started = True
        if not settings.load()[0].disabled:
            problems = adopt_paddle_flag()
            chosen, bad_values = settings.load()
            problems += bad_values
            _session = Session(chosen, problems, replace_providers)
    return _session


def running() -> "Session | None":
    return _session


class Session:
    def __init__(self, chosen: settings.Settings, problems: list[str], replace_providers: bool) -> None:
        with _sdk_complaints(problems):
            # Here, so that a disabled job loads no SDK, and so that what the SDK says as it loads is caught.
            from otel_framework.distro.ending import EndWatch
            from otel_framework.distro.export_plan import read_plan
            from otel_framework.distro.origin import Identifier, Origin
            from otel_framework.distro.process import Process
            from otel_framework.distro.providers import Providers
            from otel_framework.distro.temp_folder import TempFolder

            diagnostics.log.setLevel(chosen.log_level.upper())
            inherited = Origin.inherited()
            origin = inherited or Origin.new()
            self.settings, self.plan, self.is_root = chosen, read_plan(), inherited is None
            self.runs = None if chosen.folder is None else Path(origin.directory, chosen.folder)
            self.identifier = Identifier(origin, chosen.run_id)
            self.temp_folder = TempFolder(origin.temporary, origin.generated_id)
            self.providers = Providers(self)
            self.process = Process(self)
            self.api_calls: ApiCalls | None = None
            if chosen.apis:
                from otel_framework.distro import api_calls

                self.api_calls = api_calls.ApiCalls(self, Path(origin.directory), problems)
            self.end_watch = EndWatch(self._hard_exit)
            self.hooks: dict[str, Hooks] = {}
            self._ended: tuple[Ending, int] | None = None
            self._watching = False
            self._parents: list[Process] = []
            self._export_wait = EXPORT_WAIT_SECONDS
            try:
                self.providers.install(self.identifier.base, self.plan.sampler, replace=replace_providers)
            except ValueError as error:  # a bad limit, such as OTEL_ATTRIBUTE_COUNT_LIMIT
                problems.append(f"{error}; the job's own spans and metrics are not exported")
        problems = list(dict.fromkeys(problems + self.plan.problems))
        for problem in problems:
            if problem not in origin.reported:
                diagnostics.warn_once(problem, problem)
        replace(origin, reported=problems).hand_down()
        recorder.activate(self.process.recorder)
        os.register_at_fork(after_in_child=self._forked)
        atexit.register(self._exit)  # first in, so it runs after the job's handlers, and gets their spans
        self.process.stats.listen()

    def ensure_started(self) -> None:
        self.process.ensure_started()

    def put(self, signal: str, item: Any) -> None:
        self.process.ensure_started()
        self.process.user_telemetry.put(signal, item)

    def attach(self, framework: Framework, operations: str) -> None:
        frameworks[framework.name] = framework
        self.hooks[framework.name] = hooks = Hooks(framework, self.settings.step_functions)
        self.end_watch.find_main_frame()
        atexit.register(self._read_before_exit)  # before the handlers that the framework has just added
        with suppress(AttributeError):  # not in this version; each hook finds that out too, and tells `doctor`
            shield_markers(framework)
        if self.api_calls is not None and operations:
            self.api_calls.attach(framework, hooks, operations)
        else:
            framework.attach(hooks)

    def detach(self, framework: Framework) -> None:
        if frameworks.pop(framework.name, None) is not None:
            self.hooks.pop(framework.name).patches.undo()

    def describe_frameworks(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "version": hooks.framework.version,
                "asynchronous": hooks.framework.asynchronous(),
                "remarks": sorted(hooks.framework.remarks),
                "hooks": [hook.describe() for hook in hooks.patches.hooks[:]],
            }
            for name, hooks in list(self.hooks.items())
        ]

    def watch_for_the_end(self) -> None:
        """Note the end before the job's earlier exit handlers run, or the last step would include them."""
        self.end_watch.find_main_frame()
        if not self._watching and self._ended is None:
            self._watching = True
            atexit.register(self._note_end)

    def _note_end(self) -> None:
        with guard("noting the end of the job"):
            self._ended = self._ended or (self.end_watch.at_exit(), time.perf_counter_ns())

    def _read_before_exit(self) -> None:
        self.process.control.stop_for_the_exit()
        if self.process.is_started or self.is_root:
            self.process.read_before_exit()

    def _forked(self) -> None:
        with guard("starting afresh after a fork"):
            recorder.activate(None)
            parent, self.process = self.process, type(self.process)(self)
            self.is_root, self._ended = False, None
            self._parents.append(parent)  # its device marks must not be freed here, where the device is out of reach
            diagnostics.leave_log_file()
            parent.control.forked()
            if parent.pipeline is not None:
                # Loader workers come and go every epoch. The parent speaks for them, and waits for them.
                diagnostics.leave_to_parent("export", "disk")
                if any(queue.stuck for queue in parent.pipeline.export_queues):
                    self._export_wait = STUCK_EXPORT_WAIT_SECONDS
            for hooks in self.hooks.values():
                for hook in hooks.patches.hooks:
                    hook.calls = 0
            if self.api_calls is not None:
                self.api_calls.table.reset()
            self.end_watch.forked()
            recorder.activate(self.process.recorder)
            self.providers.forked()
            self.process.stats.listen()
            self.identifier.forked(frameworks.values())

    def _hard_exit(self, status: int) -> None:
        if self.process.pid == os.getpid() and (self.process.is_started or self.process.stats.has_work()):
            self._close(self.end_watch.by_status(status), time.perf_counter_ns())

    def _exit(self) -> None:
        self._note_end()
        if self._ended is not None:
            self._close(*self._ended)
        self.end_watch.leave(self.process.ending)

    def _close(self, ending: "Ending", at: int) -> None:
        if self.process.ending is None:
            with guard("closing the run"):
                from otel_framework.distro.closing import close

                close(self.process, ending, at, self._export_wait)


@contextmanager
def _sdk_complaints(problems: list[str]) -> Iterator[None]:
    """The SDK logs a bad variable each time that it reads it."""

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            problems.append(record.getMessage())

    logger, collector = logging.getLogger("opentelemetry"), Collector(logging.WARNING)
    propagate, logger.propagate = logger.propagate, False
    logger.addHandler(collector)
    try:
        yield
    finally:
        logger.removeHandler(collector)
        logger.propagate = propagate
