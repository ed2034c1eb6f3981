"""Chrome's trace format, as Kineto, Paddle, MindSpore and msprof each write it."""

import gzip
import io
import re
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import ijson

from otel_framework import names
from otel_framework.profiling.options import ProfilerError
from otel_framework.profiling.timeline import Kind, Timeline

GZIP = b"\x1f\x8b"
EDGE_CHARS = 2**18
EVENT_BYTES = 2**26
PIECE_CHARS, DEPTH = 4096, 1000  # the parser's work grows with the square of the depth
# The parser crashes on an integer that Python refuses, of over 4,300 digits. Such a number fills at least one half of a
# piece.
_DIGITS = re.compile(f"[0-9]{{{PIECE_CHARS // 2}}}")

_KINDS = {
    **dict.fromkeys(("cpu_op", "operator"), Kind.OPERATOR),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "memcpy", "memset"), Kind.COPY),
    "kernel": Kind.KERNEL,
    "communication": Kind.HOST_COMMUNICATION,
}
_PHASES = {
    "dataloader": names.DATA,
    "forward": names.FORWARD,
    "backward": names.BACKWARD,
    "optimization": names.OPTIMIZER,
}
_MAY_ANNOTATE = frozenset(("user_annotation", "cpu_op", "operator", "profilestep", ""))
_ANNOTATION = re.compile(
    r"Profiler?Step#(?P<step>\d+)|(?P<data>enumerate\(DataLoader\)#)|(?P<optimizer>Optimizer\.step#)"
    r"|(?P<backward>autograd::engine::evaluate_function)|(?P<exchange>(gloo|nccl|xccl|mpi|ucc):\w)"
)
_PADDLE_TIME = re.compile(r"\[[\d.]+ [num]?s\]$")
_COLLECTIVE = re.compile(r"[nr]ccl|mscclKernel")
# An Ascend stream also lists its waits, its notifications and the parts of each collective.
_ASCEND_KERNEL, _ASCEND_COPY = re.compile(r"AI_|MIX_|KERNEL_|DSA|DVPP|FFTS"), re.compile(r"DMA_SQE|MEMCPY")


class _GuardedReader:
    """Feeds the JSON parser within limits, and keeps the file's head and tail, where the metadata keys are."""

    def __init__(self, raw: IO[bytes], timeline: Timeline) -> None:
        self._raw, self._timeline, self._bytes_reported = raw, timeline, 0
        zipped, _ = raw.read(2) == GZIP, raw.seek(0)
        self._text = io.TextIOWrapper(gzip.open(raw) if zipped else raw, "utf-8-sig", "replace")  # noqa: SIM115
        self.head = self.tail = self._block = self._text.read(EDGE_CHARS)
        self.ended, self.since_an_event = False, 0
        self._at = self._depth = 0

    def read(self, size: int) -> bytes:
        if not size:
            return b""
        if self.since_an_event:  # no event ended in the last piece
            piece = self._block[self._at - PIECE_CHARS : self._at]
            self._depth += piece.count("[") + piece.count("{") - piece.count("]") - piece.count("}")
            if self._depth > DEPTH or self.since_an_event > EVENT_BYTES:
                raise ProfilerError(
                    f"it is nested over {DEPTH:,} levels deep, or has {EVENT_BYTES >> 20} MiB without an event"
                )
        else:
            self._depth = 0
        if self._at >= len(self._block):
            self._block, self._at = self._text.read(EDGE_CHARS), 0
            self.tail, self.ended = self.tail[-EDGE_CHARS:] + self._block, not self._block
            self._timeline.progress(-self._bytes_reported + (position := self._raw.tell()))
            self._bytes_reported = position
        if _DIGITS.match(self._block, self._at) or _DIGITS.match(self._block, self._at + PIECE_CHARS // 2):
            raise ProfilerError("it has a number of thousands of digits")
        self._at += PIECE_CHARS
        self.since_an_event += PIECE_CHARS
        return self._block[self._at - PIECE_CHARS : self._at].encode()

    def number(self, pattern: str) -> int | None:
        return int(found[1]) if (found := re.search(pattern, self.head) or re.search(pattern, self.tail)) else None


def read(path: Path, timeline: Timeline) -> None:
    timeline.begin("Chrome trace")
    events, count = _Events(timeline), 0
    with path.open("rb") as raw:
        text = _GuardedReader(raw, timeline)
        prefix = "item" if text.head.lstrip().startswith("[") else "traceEvents.item"
        try:
            for count, event in enumerate(ijson.items(text, prefix), 1):
                text.since_an_event = 0
                try:
                    events.add(event)
                except (KeyError, TypeError, AttributeError, ArithmeticError):
                    raise ProfilerError(f"event {count:,} lacks a name, ts or dur, or has a bad one") from None
        except ijson.JSONError as error:
            if text.ended:
                raise EOFError(f"it ends after {count:,} complete events") from None
            reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise ProfilerError(f"it is not JSON after event {count:,} ({reason.splitlines()[0]})") from None
        except ArithmeticError:
            raise ProfilerError(f"it has an out-of-range number after event {count:,}") from None
    if not events.any:
        raise ProfilerError("it is JSON, but has no trace events")
    events.finish()
    timeline.shift = (text.number(r'"baseTimeNanoseconds"\s*:\s*(\d{1,19})') or 0) % 2**62
    timeline.rank = text.number(r'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d{1,6})')


class _Events:
    def __init__(self, timeline: Timeline) -> None:
        self.any = False
        self._timeline = timeline
        self._processes: dict[str, str] = {}
        self._threads: dict[tuple[str, str], str] = {}
        self._unknown: set[tuple[str, str]] = set()
        self._latest_operator = 0

    def add(self, event: dict[str, Any]) -> None:
        if not event:  # Paddle ends its list with an empty event
            self.any = True
        elif (phase := event.get("ph")) == "X":
            self.any = True
            self._complete(event)
        elif phase == "M":
            self.any = True
            if event["name"] == "process_name":
                self._processes[str(event.get("pid"))] = str(event["args"]["name"])
            elif event["name"] == "thread_name":
                self._threads[_thread_key(event)] = str(event["args"]["name"])

    def _complete(self, event: dict[str, Any]) -> None:
        timeline, name, category = self._timeline, event["name"], (event.get("cat") or "").lower()
        kind, phase = _KINDS.get(category), _PHASES.get(category)
        if not (kind is not None or phase or category in _MAY_ANNOTATE):
            return
        if name.endswith("s]"):
            name = _PADDLE_TIME.sub("", name)
        start, duration = int(Decimal(event["ts"]).scaleb(3) % 2**63), float(event["dur"]) * 1000
        if duration < 0:  # Kineto's mark for what had not ended
            return
        place = _thread_key(event)
        track = timeline.track(place)
        if category in _MAY_ANNOTATE and (found := _ANNOTATION.match(name)):
            if found["step"]:
                timeline.add_step(int(found["step"]), start, duration)
                return
            if found["exchange"]:
                kind, track = Kind.HOST_COMMUNICATION, timeline.track(f"collectives {place}", "collectives")
            elif found["backward"]:  # one of many pieces, so it gets no span of its own
                timeline.add(Kind.PHASE, names.BACKWARD, start, duration, -1)
            else:
                kind, phase = None, found.lastgroup
        elif not category:
            kind = self._uncategorised(event, place)
        if phase:
            timeline.add(Kind.PHASE, phase, start, duration, track)
            if phase == names.DATA:
                timeline.add(Kind.INPUT_WAIT, phase, start, duration, track)
        elif kind is not None:
            if kind is Kind.OPERATOR:
                self._latest_operator = max(self._latest_operator, start)
            timeline.add(
                Kind.COMMUNICATION if kind is Kind.KERNEL and _COLLECTIVE.match(name) else kind,
                name,
                start,
                duration,
                track,
            )

    def _uncategorised(self, event: dict[str, Any], place: tuple[str, str]) -> Kind | None:
        if task := (event.get("args") or {}).get("Task Type"):
            return Kind.KERNEL if _ASCEND_KERNEL.match(task) else Kind.COPY if _ASCEND_COPY.search(task) else None
        self._unknown.add(place)
        return Kind.UNKNOWN

    def finish(self) -> None:
        """The names of processes and threads may come last."""
        timeline, kinds = self._timeline, {}
        for place, track in timeline.tracks.items():
            if isinstance(place, tuple) and not timeline.track_names[track]:
                timeline.track_names[track] = self._threads.get(place, f"thread {place[1]}").strip()[:200]
        for place in self._unknown:
            process, thread = self._processes.get(place[0]), self._threads.get(place, "")
            if process in ("CPU OP", "MindSpore"):
                kinds[timeline.tracks[place]] = Kind.OPERATOR
            elif process in ("HCCL", "Communication") and "Communication" in thread:
                kinds[timeline.tracks[place]] = Kind.COMMUNICATION
        if self._unknown:
            timeline.identify(kinds)
        # A profiler's `step()` opens the next step, also when the loop is over.
        last = max(timeline.steps, key=lambda step: step.start, default=None)
        if last and timeline.steps[1:] and 0 < self._latest_operator < last.start:
            timeline.steps.remove(last)
            timeline.notes.append(f"The last step, {last.number}, is not counted: no operator began in it.")


def _thread_key(event: dict[str, Any]) -> tuple[str, str]:
    return str(event.get("pid")), str(event.get("tid"))
