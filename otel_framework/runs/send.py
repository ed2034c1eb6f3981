"""Ships a stored run over OTLP, a line at a time."""

import time
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from otel_framework.otlp.client import Client, DeliveryError
from otel_framework.otlp.endpoint import LOGS, METRICS, TRACES, Endpoint
from otel_framework.otlp.messages import SCHEMAS, from_json
from otel_framework.otlp.transports import connect
from otel_framework.runs import layout
from otel_framework.runs.reader import Run

PAUSES = (0.25, 0.5, 1, 2)
LONGEST_PAUSE = 30


@dataclass
class Sent:
    items: int = 0
    rejected: int = 0
    damaged: list[str] = field(default_factory=list)


def files(run: Run, signal: str) -> list[Path]:
    found = []
    for process in run.processes:
        assert process.folder is not None
        found += layout.segments(process.folder, signal)
        if signal == TRACES:
            found += layout.all_profile_spans(process.folder)
            found += process.folder.glob(layout.UNFINISHED_FILE)
        if signal == LOGS:
            found += process.folder.glob(layout.EVENTS_FILE)
        if signal == METRICS and not _history_is_complete(process.folder):
            found += process.folder.glob(layout.LATEST_METRICS_FILE)
    return found


def _history_is_complete(folder: Path) -> bool:
    """It ends with the latest totals, unless the job is running, was killed, or had no space to keep them all."""
    latest = list(_stripped(layout.lines(folder / layout.LATEST_METRICS_FILE)))
    history = (line for file in layout.segments(folder, METRICS)[-len(latest) :] for line in layout.lines(file))
    return list(deque(_stripped(history), maxlen=len(latest))) == latest


def _stripped(lines: Iterable[bytes]) -> Iterable[bytes]:
    return filter(None, (line.removeprefix(BOM_UTF8).strip() for line in lines))


def size(run: Run, signal: str) -> int:
    total = 0
    for path in files(run, signal):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def send(run: Run, endpoint: Endpoint, progress: Callable[[int], None]) -> Sent:
    """Send one signal. `progress` is told of the bytes read. Raises DeliveryError."""
    client, schema, sent = connect(endpoint), SCHEMAS[endpoint.signal], Sent()
    for path in files(run, endpoint.signal):
        for number, line in enumerate(layout.lines(path), 1):
            progress(len(line))
            try:
                request = from_json(endpoint.signal, line)
            except ValueError:
                if line.strip() and line.endswith(b"\n"):  # a killed process may leave half of its last line
                    sent.damaged.append(f"{path}:{number}")
                continue
            rejected = _deliver(client, request.SerializeToString())
            sent.rejected += rejected
            sent.items += sum(map(schema.count, schema.scopes(request))) - rejected
    return sent


def _deliver(client: Client, request: bytes) -> int:
    for pause in PAUSES:
        started = time.monotonic()
        try:
            return client.send(request)
        except DeliveryError as error:
            if not error.retry or time.monotonic() - started > sum(PAUSES):  # a time-out has waited long enough
                raise
            time.sleep(min(max(pause, error.wait), LONGEST_PAUSE))
    return client.send(request)
