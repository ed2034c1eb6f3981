"""Puts a pipeline together. Importing this module imports protobuf, which a job may first want to configure."""

import socket
from pathlib import Path
from typing import TYPE_CHECKING

from otel_framework import diagnostics
from otel_framework.distro.export_plan import ExportPlan
from otel_framework.pipeline.destinations import ExporterDestination, OtlpDestination
from otel_framework.pipeline.export_queue import Destination, ExportQueue
from otel_framework.pipeline.spans import SpanBuilder
from otel_framework.pipeline.worker import Pipeline
from otel_framework.runs.layout import folder_name
from otel_framework.runs.workers import EndedWorkers
from otel_framework.runs.writer import ProcessFolder

if TYPE_CHECKING:
    from otel_framework.distro.process import Process


def destinations(plan: ExportPlan) -> list[Destination]:
    found: list[Destination] = [OtlpDestination(endpoint) for endpoint in plan.endpoints]
    for signal, entry in plan.exporters:
        try:
            exporter = entry.load()
            if not hasattr(exporter, "export"):
                raise TypeError("only exporters that push are supported")
            found.append(ExporterDestination(entry.name, signal, exporter()))
        except Exception as error:
            message = f"cannot use the {entry.name} exporter ({error!s:.200})"
            diagnostics.warn_once(f"exporter {entry.name}", message, traceback=True)
    return found


def ended_workers(process: "Process") -> EndedWorkers:
    return EndedWorkers(process.session.settings.folder_mib * 2**20, process.aggregator.drop)


def assemble(process: "Process", to: list[Destination], runs: Path | None) -> Pipeline:
    settings, plan = process.session.settings, process.session.plan
    folder, advice = None, ""
    if runs is not None:
        name = folder_name(f"{socket.gethostname()}-{process.pid}-{process.instance.hex[:4]}")
        folder = ProcessFolder(runs / folder_name(process.identity.run_id) / name, settings.folder_mib * 2**20)
        advice = ", and `otel-framework send` can deliver the run later"
    export_queues = [ExportQueue(destination, process.aggregator.drop, advice) for destination in to]
    spans = SpanBuilder(plan.sampler, plan.inherited)
    return Pipeline(process, spans, folder, export_queues, settings.metric_interval_ms / 1000)
