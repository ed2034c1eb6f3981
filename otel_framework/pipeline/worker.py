"""The background thread that moves everything to the run folder and the outboxes."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from opentelemetry.sdk.metrics.export import ScopeMetrics
from opentelemetry.sdk.trace import ReadableSpan

from otel_framework.diagnostics import guard
from otel_framework.otlp.endpoint import LOGS, METRICS, TRACES
from otel_framework.pipeline.aggregator import StepAggregator
from otel_framework.pipeline.background import Pacer, start_thread
from otel_framework.pipeline.encoding import Batch, batches, split_metrics, with_resource
from otel_framework.pipeline.events import Event
from otel_framework.pipeline.export_queue import ExportQueue
from otel_framework.pipeline.identity import Identity
from otel_framework.pipeline.kept_steps import KeptStep
from otel_framework.pipeline.metrics import step_metrics
from otel_framework.pipeline.spans import SpanBuilder
from otel_framework.pipeline.user_telemetry import UserTelemetry
from otel_framework.pipeline.watchdog import PERIOD_SECONDS
from otel_framework.recording.step import OutsideSteps
from otel_framework.runs.layout import ProcessState
from otel_framework.runs.writer import ProcessFolder

TICK_SECONDS = 1.5  # a killed job may lack only its last two seconds
DRAIN_SECONDS = 0.1  # for each queue, before the totals get their turn
USER_METRICS_SHARE = 0.005  # of the time, when they, stats and API metrics are collected between exports
STALL_SECONDS = 5.0  # at exit, for a hanging disk or a metric callback that never returns


class Subject(Protocol):
    """The process that is being recorded."""

    identity: Identity
    aggregator: StepAggregator
    user_telemetry: UserTelemetry

    def watch(self) -> list[Event]:
        """A look at the loop. Returns any event that cannot wait."""

    def tick(self) -> list[Event]:
        """Housekeeping. Returns the events since the last call."""

    def other_metrics(self, since: int) -> list[ScopeMetrics]:
        """The job's own, its stats and its API calls. It runs the job's callbacks."""

    def readings(self, since: int) -> list[ScopeMetrics]: ...

    def state(self) -> ProcessState: ...


class Pipeline:
    def __init__(
        self,
        subject: Subject,
        spans: SpanBuilder,
        folder: ProcessFolder | None,
        export_queues: list[ExportQueue],
        metric_interval: float,
    ) -> None:
        self.folder, self.export_queues = folder, export_queues
        self.latest_metrics: list[Batch] = []
        self._subject, self._spans, self._metric_interval = subject, spans, metric_interval
        self._pacer = Pacer()
        self._since = time.time_ns()
        self._thread: threading.Thread | None = None
        self._last_words: Callable[[], list[Event]] | None = None
        self._user_metrics: list[Batch] = []
        self._readings: list[Batch] = []
        self._stored_version = -1
        self._published = 0
        self._watch_due = self._state_due = self._user_metrics_due = 0.0
        # A backend needs two points for a rate, even of a short job.
        self._export_due = time.monotonic() + (min(metric_interval, TICK_SECONDS) if export_queues else metric_interval)

    def start(self) -> None:
        self._thread = start_thread("pipeline", self._run)

    def stop(self, last_words: Callable[[], list[Event]], *, export_wait: float) -> None:
        """Store everything, then give the network a moment. `last_words` is called once the totals are final."""
        self._last_words = last_words
        self._pacer.hurry = True
        self._subject.user_telemetry.urgent.set()
        if self._thread is None:
            self._finish()
        else:
            published = None
            while self._thread.is_alive() and published != self._published:
                published = self._published
                self._thread.join(STALL_SECONDS)
        for queue in self.export_queues:
            queue.close()
        deadline = time.monotonic() + export_wait
        for queue in self.export_queues:
            queue.wait(deadline)
        if self.export_queues and not (self._thread and self._thread.is_alive()):
            self._store_state()

    def _run(self) -> None:
        urgent = self._subject.user_telemetry.urgent
        while self._last_words is None:
            backlog = False
            with guard("exporting"):
                backlog = self._round()
            if not backlog:
                urgent.wait(max(0.05, min(self._watch_due, self._state_due, self._export_due) - time.monotonic()))
                urgent.clear()
        self._finish()

    def _round(self) -> bool:
        """True if more is waiting."""
        now = time.monotonic()
        if now >= self._watch_due:
            self._watch_due = now + PERIOD_SECONDS
            if events := self._subject.watch():
                self._publish_events(events)
                self._export_due = now
        export = now >= self._export_due
        if export or now >= self._state_due:
            self._state_due = now + TICK_SECONDS
            if export:
                self._export_due = now + self._metric_interval
            self._spans.follow_wall_clock()
            self._publish_events(self._subject.tick())
            self._pacer.pause()
            self._store_state()
            self._pacer.pause()
            self._update_metrics(export=export)
        return self._drain(DRAIN_SECONDS)

    def _finish(self) -> None:
        assert self._last_words is not None
        with guard("storing the end of the run"):
            self._publish_events(self._subject.tick())
            self._drain(math.inf)
            self._update_metrics(export=True)
        with guard("judging the run"):
            self._publish_events(self._last_words())
        self._store_state()

    def _drain(self, seconds: float) -> bool:
        subject, backlog = self._subject, False
        identity = subject.identity

        def for_a_while(items: Iterator[Any]) -> Iterator[Any]:
            nonlocal backlog
            deadline = time.monotonic() + seconds
            for item in items:
                yield item
                if time.monotonic() > deadline:
                    backlog = True
                    return

        def users(signal: str) -> Iterator[Any]:
            return (
                with_resource(signal, item, identity.resource)
                for item in for_a_while(subject.user_telemetry.take(signal))
            )

        steps: Iterator[ReadableSpan] = (
            span
            for kept in for_a_while(iter(subject.aggregator.kept.take, None))
            for span in self._build(kept, identity)
        )
        for signal, items in ((TRACES, itertools.chain(steps, users(TRACES))), (LOGS, users(LOGS))):
            for batch in self._encode(signal, items, identity):
                self._publish(batch)
        return backlog

    def _build(self, kept: KeptStep | OutsideSteps, identity: Identity) -> Iterable[ReadableSpan]:
        spans: Iterable[ReadableSpan] = self._spans.build(kept, identity)
        if isinstance(kept, KeptStep) and kept.step.on_export is not None:
            kept.step.on_export(spans := list(spans))
        return spans

    def _update_metrics(self, *, export: bool) -> None:
        subject = self._subject
        changed = export or subject.aggregator.version != self._stored_version
        version = subject.aggregator.version
        started = time.monotonic()
        if export or started >= self._user_metrics_due:
            spent = time.thread_time()
            scopes = subject.other_metrics(self._since)
            self._user_metrics = list(self._encode(METRICS, split_metrics(scopes), subject.identity))
            self._user_metrics_due = started + (time.thread_time() - spent) / USER_METRICS_SHARE
            changed = changed or bool(scopes)
        if not changed or not (export or self.folder):
            return
        own = list(
            self._encode(METRICS, split_metrics(step_metrics(subject.aggregator, self._since)), subject.identity)
        )
        if export:  # in between, process.json has the latest memory
            self._readings = list(self._encode(METRICS, split_metrics(subject.readings(self._since)), subject.identity))
        current = self.latest_metrics = own + self._user_metrics + self._readings
        if self.folder is not None and current and self.folder.replace_latest_metrics([b.line() for b in current]):
            self._stored_version = version
        if export:
            for batch in current:
                self._publish(batch)

    def _encode(self, signal: str, objects: Iterable[Any], identity: Identity) -> Iterator[Batch]:
        return batches(signal, objects, identity.resource, self._pacer, self._subject.aggregator.drop)

    def _publish(self, batch: Batch, *, event: bool = False) -> None:
        folder, aggregator = self.folder, self._subject.aggregator
        self._published += 1
        if folder is not None:
            line, items = batch.line(), batch.items
            if not (folder.append_event(line, items) if event else folder.append(batch.signal, line, items)):
                aggregator.drop("disk", items)
            aggregator.drop("folder size", folder.rotated_items)
            folder.rotated_items = 0
        for queue in self.export_queues:
            if queue.destination.signal == batch.signal:
                queue.put(batch)
        self._pacer.pause()

    def _publish_events(self, events: list[Event]) -> None:
        identity = self._subject.identity
        if events:
            for batch in self._encode(LOGS, [event.record(identity.resource) for event in events], identity):
                self._publish(batch, event=True)

    def _store_state(self) -> None:
        if self.folder is not None:
            self.folder.replace_state(self._subject.state())
