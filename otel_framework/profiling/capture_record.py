"""What `<id>.capture.json` holds: a finished capture, for whichever process reads its files. Times are in
nanoseconds since the epoch."""

from typing import Any

from msgspec import Struct


class CapturedStep(Struct, frozen=True):
    kind: str
    number: int
    count: int
    start: int
    end: int
    phases: list[tuple[str, int, int]]  # with their starts and ends
    spans: list[list[int]]  # the trace id, span id, start and end of each of its spans, the root first


class CaptureRecord(Struct, frozen=True):
    output: str  # the native file or folder
    rank: int
    resource: dict[str, Any]
    start: int
    traced: bool
    notes: list[str]
    steps: list[CapturedStep]
