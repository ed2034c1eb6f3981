"""Our log events: a run's start and end, and its findings."""

from dataclasses import dataclass
from time import time_ns
from typing import Any

from opentelemetry.context import Context
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource

from otel_framework import names
from otel_framework.pipeline.identity import OUR_SCOPE
from otel_framework.runs.layout import FAILED, Ending, SlowStep, Stall


@dataclass(frozen=True)
class Event:
    name: str
    body: str
    attributes: dict[str, Any]
    severity: str = "INFO"

    def record(self, resource: Resource) -> ReadableLogRecord:
        record = LogRecord(
            timestamp=time_ns(),
            context=Context(),
            severity_text=self.severity,
            severity_number=SeverityNumber[self.severity],
            body=self.body,
            attributes={key: value for key, value in self.attributes.items() if value is not None},
            event_name=self.name,
        )
        return ReadableLogRecord(record, resource, OUR_SCOPE)


def run_start() -> Event:
    return Event(names.RUN_START, "run started", {})


def finding(kind: str, message: str, step: int | None, phase: str | None, stack: str | None = None) -> Event:
    attributes = {names.FINDING_KIND: kind, names.STEP_NUMBER: step, names.PHASE: phase, names.STEP_STACK: stack}
    return Event(names.FINDING, message, attributes, "WARN")


def slow_step(slow: SlowStep) -> Event:
    message = f"{slow.kind} step {slow.number} took {slow.seconds:.3f} s; the usual is {slow.usual_s:.3f} s"
    return finding("slow_step", message, slow.number, slow.phase, slow.stack)


def hang(at: Stall) -> Event:
    message = f"no progress for {at.seconds:.0f} s, in {at.kind} step {at.number}"
    return finding("hang", message, at.number, at.phase, at.stack)


def run_resumed() -> Event:
    return Event(names.RUN_RESUMED, "the hang is over", {})


def run_end(ending: Ending) -> Event:
    attributes = {names.RUN_STATUS: ending.status, "process.exit.code": ending.exit_code}
    attributes |= ending.exception.attributes() if ending.exception else {}
    return Event(names.RUN_END, f"run {ending.status}", attributes, "ERROR" if ending.status == FAILED else "INFO")
