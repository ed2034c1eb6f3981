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
from otel_framework.runs.layout import FAILED, Ending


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


def run_end(ending: Ending) -> Event:
    attributes = {names.RUN_STATUS: ending.status, "process.exit.code": ending.exit_code}
    attributes |= ending.exception.attributes() if ending.exception else {}
    return Event(names.RUN_END, f"run {ending.status}", attributes, "ERROR" if ending.status == FAILED else "INFO")
