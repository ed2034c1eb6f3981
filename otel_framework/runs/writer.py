"""Writes one process's subfolder. A failing disk costs one warning, and the detail of that moment."""

import errno
import json
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from otel_framework import diagnostics
from otel_framework.runs import layout

SHARES = {"traces": 0.6, "metrics": 0.3, "logs": 0.1}
SEGMENTS = 8
EVENTS_BYTES = 2**20  # later events are rotated with the logs
FULL = (errno.ENOSPC, errno.EDQUOT)


def replace_file(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, and never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb", buffering=0) as file:
            if file.write(content) != len(content):
                file.write(b"\n")  # raises the reason for the short write
                raise OSError("short write")
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def _append(path: Path, content: bytes) -> None:
    # Opened each time and unbuffered, so that a forked child inherits nothing to flush.
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            rest = memoryview(content)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)  # half a line would spoil the next one too
            raise


def _overwrite(path: Path, content: bytes) -> None:
    """For a disk without room for a second copy. Readers pass over blank lines, so those claim the room first."""
    size = path.stat().st_size
    _append(path, b"\n" * (len(content) - size))
    with path.open("r+b", buffering=0) as file:
        file.write(content.ljust(size, b"\n"))
        file.truncate(len(content))


class _Segment:
    def __init__(self, index: int) -> None:
        self.index, self.size, self.items = index, 0, 0


class ProcessFolder:
    def __init__(self, path: Path, limit_bytes: float) -> None:
        self.path = path
        self.failing = False
        self.rotated_items = 0
        self._limit_bytes = limit_bytes
        self._created = False
        self._events_bytes = 0
        self._segments = {signal: deque([_Segment(0)]) for signal in SHARES}

    def append(self, signal: str, line: bytes, items: int) -> bool:
        segments, limit = self._segments[signal], self._limit_bytes * SHARES[signal]
        with self._disk():
            if segments[-1].size and segments[-1].size + len(line) > limit / SEGMENTS:
                segments.append(_Segment(segments[-1].index + 1))
            while len(segments) > 1 and sum(segment.size for segment in segments) + len(line) > limit:
                self._delete_oldest(signal)
            _append(self._create() / layout.segment_name(signal, segments[-1].index), line)
            segments[-1].size += len(line)
            segments[-1].items += items
            return True
        return False

    def append_event(self, line: bytes, items: int) -> bool:
        if self._events_bytes + len(line) > EVENTS_BYTES:
            return self.append("logs", line, items)
        with self._disk():
            _append(self._create() / layout.EVENTS_FILE, line)
            self._events_bytes += len(line)
            return True
        return False

    def replace_latest_metrics(self, lines: list[bytes]) -> bool:
        return self._replace(layout.LATEST_METRICS_FILE, b"".join(lines))

    def replace_state(self, state: layout.ProcessState) -> None:
        if (run := layout.folder_name(state.run_id)) != self.path.parent.name:
            self._move(self.path.parents[1] / run / self.path.name)
        self.failing = not self._replace(layout.STATE_FILE, json.dumps(vars(state), default=asdict).encode() + b"\n")

    def _move(self, path: Path) -> None:
        """A rank may learn its run's id after its first record."""
        with self._disk():
            if self._created:
                path.parent.mkdir(exist_ok=True)
                self.path.rename(path)
                with suppress(OSError):
                    self.path.parent.rmdir()
            self.path, self._created = path, False

    def _delete_oldest(self, signal: str) -> None:
        segments = self._segments[signal]
        (self.path / layout.segment_name(signal, segments[0].index)).unlink(missing_ok=True)
        oldest = segments.popleft()
        self.rotated_items += oldest.items
        if not segments:
            segments.append(_Segment(oldest.index + 1))

    def _replace(self, name: str, content: bytes) -> bool:
        with self._disk():
            path = self._create() / name
            try:
                replace_file(path, content)
            except OSError as error:
                if error.errno not in FULL or not path.exists():
                    raise
                self._squeeze_in(path, content)
            return True
        return False

    def _squeeze_in(self, path: Path, content: bytes) -> None:
        """Stale totals would say that the job had vanished. If they have grown, the oldest detail makes room."""
        try:
            _overwrite(path, content)
        except OSError:
            stored = [signal for signal in ("metrics", "logs", "traces") if self._segments[signal][0].size]
            if not stored or len(content) <= path.stat().st_size:  # then this disk never writes in place
                raise
            self._delete_oldest(stored[0])
            self._squeeze_in(path, content)

    def _create(self) -> Path:
        if not (self._created and self.path.exists()):  # someone may have deleted it to clear a disk
            self.path.mkdir(parents=True, exist_ok=True)
            self._created = True
            diagnostics.log_to(self.path / layout.LOG_FILE)
        return self.path

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            diagnostics.warn_once(
                "disk",
                f"cannot write to {self.path.parent} ({error.strerror or error}); the job goes on. "
                "OTEL_FRAMEWORK_DIR chooses another folder",
            )
