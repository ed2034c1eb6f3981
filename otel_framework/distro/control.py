"""Connects a process to the control channel and to its captures."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from otel_framework import diagnostics
from otel_framework.distro import launchers
from otel_framework.distro.adapter import Framework
from otel_framework.profiling.options import Options, ProfilerError, Request
from otel_framework.profiling.server import Server
from otel_framework.recording.hooks import PROFILER
from otel_framework.runs import layout

if TYPE_CHECKING:
    from otel_framework.distro.process import Process
    from otel_framework.profiling.capture import Capture
    from otel_framework.profiling.captures import Captures
    from otel_framework.profiling.driver import Profiler

LEAST_STEP_TIMEOUT_SECONDS = 60


class Control:
    def __init__(self, process: "Process") -> None:
        self._process = process
        self._server = Server(self._load_captures)
        self._captures: Captures | None = None
        self._own: Capture | None = None  # that of profiler.start()
        self._lock = threading.Lock()

    # The channel

    def open(self) -> None:
        """The process has turned out to be a rank."""
        session = self._process.session
        try:
            self._server.listen_locally(session.temp_folder.socket_path(self._process.instance.hex[:12]))
        except OSError as error:
            diagnostics.log.warning("`profile` and `stacks` cannot reach this process: %s", error)
        if (port := session.settings.profiler_port) is not None and "port" not in self._server.addresses:
            several = self._process.identity.world_size > 1
            self.start_server(port and port + several * (launchers.local_rank() or 0), None, None)

    def start_server(self, port: int, token: str | None, host: str | None) -> int | None:
        chosen = self._process.session.settings
        with _warning("start_server"):
            if "port" in self._server.addresses:
                raise ProfilerError(f"it is already on port {self._server.addresses['port']}")
            self._process.ensure_started()
            if not (token := token or chosen.profiler_token):
                if self._process.session.runs is None:
                    raise ProfilerError("without a run folder, it needs a token")
                self._store_token(token := os.urandom(16).hex())
            return self._server.listen_on(host or chosen.profiler_host, port, str(token))
        return None

    def _store_token(self, token: str) -> None:
        (folder := self._folder()).mkdir(parents=True, exist_ok=True)
        with open(folder / layout.TOKEN_FILE, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(token)

    def describe(self) -> dict[str, Any]:
        return dict(self._server.addresses)

    # profiler.start() and stop()

    def start(self, logdir: str | os.PathLike[str], options: Options) -> bool:
        with _warning("start"):
            request = Request(options, time.time())
            self._process.ensure_started()
            self._choose()
            self._own = capture = self._load_captures().take(request, Path(logdir).absolute()).capture
            if not request.delay_s:
                capture.begin()
            self._tell("start", capture)
            return True
        return False

    def stop(self) -> Path | None:
        with _warning("stop"):
            if (capture := self._own) is None:
                raise ProfilerError("nothing has been started")
            self._own = None
            capture.stop()
            self._tell("stop", capture)
            if not capture.over.is_set():
                raise ProfilerError("only the thread that started it can stop it, and will at its next step")
            return capture.output
        return None

    def _tell(self, verb: str, capture: "Capture") -> None:
        for note in capture.notes:
            diagnostics.warn_once(note, f"profiler.{verb}: {note}")
        if capture.error is not None:
            self._own = None
            raise ProfilerError(capture.error)

    # The ends of the process

    def stop_for_the_exit(self) -> None:
        if self._captures is not None:
            with diagnostics.guard("stopping the profiler"):
                self._captures.stop_for_the_exit()

    def close(self) -> None:
        if self._captures is not None:
            self._captures.close()
        self._server.close()
        if self._captures is not None and self._process.session.runs is None:
            shutil.rmtree(self._folder(), ignore_errors=True)

    def forked(self) -> None:
        self._server.forked()
        if self._captures is not None and self._captures.latest is not None:
            self._captures.latest.capture.forked()

    # What a capture needs

    def _load_captures(self) -> "Captures":
        from otel_framework.profiling.captures import Captures, Host

        process = self._process
        with self._lock:
            self._captures = self._captures or Captures(
                Host(
                    process.recorder,
                    self._choose,
                    lambda: process.identity,
                    self._folder,
                    process.user_telemetry.urgent.set,
                    lambda: max(LEAST_STEP_TIMEOUT_SECONDS, 3 * process.aggregator.pace()[0] / 1e9),
                    process.session.settings.steps != "none",
                )
            )
            return self._captures

    def _folder(self) -> Path:
        pipeline = self._process.pipeline
        if pipeline is not None and pipeline.folder is not None:
            return pipeline.folder.path
        return self._process.session.temp_folder.own_folder(f"profiles-{self._process.instance.hex[:12]}")

    def _choose(self) -> tuple[str, "Profiler"]:
        """The profiler of the framework that runs the steps. Keras's is that of its back end."""
        hooks = dict(self._process.session.hooks)
        if not hooks:
            raise ProfilerError("the job has imported no supported framework")

        def likelihood(name: str) -> tuple[bool, int, bool]:
            calls = sum(hook.calls for hook in hooks[name].patches.hooks)
            return name == self._process.recorder.latest_framework, calls, hooks[name].framework.label != name

        name = hooks[max(hooks, key=likelihood)].framework.label
        if name not in hooks or (profiler := cast(Framework, hooks[name].framework).profiler()) is None:
            raise ProfilerError(f"no instrumentor drives a profiler for {name}")
        if any(hook.purpose == PROFILER and hook.state == "skipped" for hook in hooks[name].patches.hooks):
            raise ProfilerError(f"in this version of {name}, ours could not give way to the job's own profiler")
        return name, profiler


@contextmanager
def _warning(verb: str) -> Iterator[None]:
    with diagnostics.guard(f"running profiler.{verb}"):
        try:
            yield
        except (ProfilerError, OSError, TypeError, OverflowError) as error:
            diagnostics.reraise_if_from_signal_handler(error)
            diagnostics.warn_once(f"profiler.{verb} {error}", f"profiler.{verb}: {error}; the job goes on")
