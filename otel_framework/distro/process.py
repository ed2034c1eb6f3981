"""All that one process records. A forked child gets a new one."""

import os
import socket
import sys
import threading
import time
import uuid
from typing import TYPE_CHECKING

from opentelemetry.sdk.metrics.export import ScopeMetrics

from otel_framework import clock, diagnostics, names
from otel_framework.diagnostics import guard
from otel_framework.distro import launchers
from otel_framework.distro.control import Control
from otel_framework.failure import Failure
from otel_framework.pipeline import events, metrics
from otel_framework.pipeline.aggregator import StepAggregator
from otel_framework.pipeline.background import start_thread
from otel_framework.pipeline.identity import Identity
from otel_framework.pipeline.user_telemetry import UserTelemetry
from otel_framework.pipeline.watchdog import Watchdog
from otel_framework.recording import recorder
from otel_framework.recording.framework import frameworks
from otel_framework.runs.layout import FAILED, INTERRUPTED, Ending, ProcessState
from otel_framework.stats._publishing import Publisher

if TYPE_CHECKING:
    from otel_framework.devices.memory import Memory
    from otel_framework.distro.session import Session
    from otel_framework.pipeline.export_queue import Destination
    from otel_framework.pipeline.worker import Pipeline
    from otel_framework.runs.workers import EndedWorkers


class Process:
    identity: Identity

    def __init__(self, session: "Session") -> None:
        self.session = session
        self.pid, self.instance, self._began = os.getpid(), uuid.uuid4(), clock.uptime()
        self._parent = os.getppid()
        self._workers: EndedWorkers | None = None
        self.aggregator = StepAggregator(session.settings.steps)
        self.user_telemetry = UserTelemetry(self.aggregator.drop, session.providers.readers)
        self.recorder = recorder.Recorder(self.aggregator, self._prepare, self._first_record, self._resolve_identity)
        self.recorder.eager = bool(session.settings.apis)
        self.watchdog = Watchdog(self.recorder, self.aggregator, session.settings.hang_seconds)
        self.stats = Publisher(
            session.temp_folder.workers_folder, self.ensure_started, self.aggregator.drop, start_thread
        )
        self.control = Control(self)
        self.memory: Memory | None = None
        self.pipeline: Pipeline | None = None
        self.is_started = False
        self.ending: Ending | None = None
        self.announced = False
        self._destinations: list[Destination] | None = None
        self._last_position: recorder.Position | None = None
        self._lock = threading.RLock()

    @property
    def started(self) -> float:
        return clock.booted() + self._began

    def _prepare(self) -> None:
        """The slow part of starting: done before the first clock read, so that no step is charged for it."""
        with self._lock, guard("loading the exporters"):
            if self._destinations is None:
                self._destinations = []
                from otel_framework.distro import assembly

                self._destinations = assembly.destinations(self.session.plan)
                self._load_memory()

    def _load_memory(self) -> "Memory":
        from otel_framework.devices.memory import Memory

        self.recorder.memory_reader = self.memory = self.memory or Memory()
        return self.memory

    def _first_record(self) -> None:
        self.ensure_started()
        with guard("opening the control channel"):
            self.control.open()
        with guard("reading memory"):
            if memory := self._own_memory():
                memory.before_the_first_step()

    def _own_memory(self) -> "Memory | None":
        """A worker has none: its parent counts it in."""
        if self.memory is None or not (self.recorder.runs_steps or self.session.is_root):
            return None
        period = self.session.settings.metric_interval_ms / 1000
        with self._lock:
            self.memory.start(period, lambda device: self.session.temp_folder.claims(self.identity, device))
        return self.memory

    def ensure_started(self) -> None:
        """Until its first record, a process has no thread and no folder."""
        if self.is_started:
            return
        with self._lock, guard("starting the pipeline"):
            if self.is_started:
                return
            self.is_started = True
            self._prepare()
            self._resolve_identity()
            self.session.watch_for_the_end()
            from otel_framework.distro import assembly

            self.pipeline = assembly.assemble(self, self._destinations or [], self.session.runs)
            self._workers = assembly.ended_workers(self)
            self.pipeline.start()

    def _resolve_identity(self) -> None:
        with guard("identifying the process"):
            attached = list(frameworks.values())
            self.identity = self.session.identifier.identify(self.instance, attached, is_rank=self.recorder.runs_steps)

    def pause(self, error: BaseException | None) -> None:
        """A notebook cell has ended: the idle time after it belongs to no step."""
        with guard("ending a cell"):
            if (buffer := recorder.current_buffer()) is not None and not buffer.blocks:
                buffer.finish(None if error is None else Failure.of(error), time.perf_counter_ns())
                self.aggregator.end_of_steps(failed=error is not None)

    def stop_recording(self, ending: Ending, at: int) -> None:
        self.control.stop_for_the_exit()
        recorder.activate(None)
        self._last_position = self.recorder.finish(ending.exception, at)
        self.aggregator.end_of_steps(failed=ending.status == FAILED)
        self.watchdog.stop(broken_off=ending.status in (FAILED, INTERRUPTED))

    def read_before_exit(self) -> None:
        with guard("reading memory"):
            self._load_memory().read_before_exit()

    def finish_readings(self) -> None:
        with guard("reading memory"):
            if memory := self._own_memory():
                memory.finish()

    def watch(self) -> list[events.Event]:
        if self.ending is None and self.recorder.runs_steps:
            with guard("watching the loop"):
                return self.watchdog.watch()
        return []

    def tick(self) -> list[events.Event]:
        if self.ending is None:
            self.session.end_watch.find_main_frame()
        self.recorder.drain()
        with guard("reading memory"):
            if memory := self._own_memory():
                memory.tick()
        if (api_calls := self.session.api_calls) is not None:
            api_calls.capture(last_chance=self.ending is not None)
        self._tidy_workers()
        # A wait for another rank is that rank's news.
        news = [events.slow_step(slow) for slow in self.aggregator.new_slow_steps() if slow.phase != names.COLLECTIVE]
        if self.announced or not (self.recorder.runs_steps or self.session.is_root):
            return news
        self.announced = True
        return [events.run_start(), *news]

    def _tidy_workers(self) -> None:
        leads = self.session.is_root or self.recorder.latest_kind is not None
        if leads and self._workers and self.pipeline and self.pipeline.folder:
            with guard("deleting old workers' folders"):
                self._workers.tidy(self.pipeline.folder.path, self._started_by_me)

    def _started_by_me(self, other: ProcessState) -> bool:
        since_boot = other.started - (other.booted or 0)  # an earlier job in the run may have had this pid
        return (other.parent, other.boot_id) == (self.pid, clock.boot_id()) and since_boot > self._began

    def other_metrics(self, since: int) -> list[ScopeMetrics]:
        scopes = self.user_telemetry.collect_metrics()
        with guard("publishing stats"):
            scopes += metrics.measured(self.stats.measurements(), since, metrics.STATS_SCOPE)
        if self.session.api_calls is not None:
            scopes += metrics.api_metrics(self.session.api_calls.table.totals(), since)
        return scopes

    def readings(self, since: int) -> list[ScopeMetrics]:
        running = self.ending is None
        # Not before its first step, since a rank may yet learn its run's id, and would leave a series behind.
        is_rank = self.recorder.latest_kind is not None or self.watchdog.has_hung
        flags = {names.ACTIVE: running, names.HUNG: running and self.watchdog.hung} if is_rank else {}
        found = [names.Measurement(metric, int(flag), {}) for metric, flag in flags.items()]
        with guard("reading memory"):
            if memory := self._own_memory():
                found += memory.measurements()
        return metrics.measured(found, since)

    def state(self) -> ProcessState:
        api_calls = self.session.api_calls
        identity, position = self.identity, self._last_position or self.recorder.position()
        multiprocessing, booted = sys.modules.get("multiprocessing.process"), clock.booted()
        starter = getattr(multiprocessing, "_parent_process", None)  # a fork server may stand in between
        return ProcessState(
            run_id=identity.run_id,
            job=identity.job,
            attempt=identity.attempt,
            rank=identity.rank,
            world_size=identity.world_size,
            host=socket.gethostname(),
            pid=self.pid,
            program=identity.program,
            started=booted + self._began,
            updated=booted + clock.uptime(),
            boot_id=clock.boot_id(),
            booted=booted,
            parent=starter.pid if starter else self._parent,
            workers_stats=self._workers.stats if self._workers else {},
            runs_steps=self.recorder.runs_steps,
            position=position and position._asdict(),
            ending=self.ending,
            frameworks=self.session.describe_frameworks(),
            exports=[queue.report() for queue in self.pipeline.export_queues] if self.pipeline else [],
            apis=api_calls.table.slowest() if api_calls else [],
            calls_file=str(api_calls.file.path) if api_calls and api_calls.file else None,
            memory=self.memory.describe() if self.memory else {},
            control=self.control.describe(),
            may_restart=launchers.may_restart(),
            standstill=self.watchdog.standstill,
            hang_seconds=self.watchdog.hang_seconds,
            **self.aggregator.describe(),
            warnings=list(diagnostics.warned.values()),
        )
