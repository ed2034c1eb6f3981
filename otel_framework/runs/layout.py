"""Format 1 of the run folder. docs/run-folder.md describes it; whatever it has held must stay readable."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from otel_framework.failure import Failure

FORMAT = 1
LINE_BYTES = 2**20 - 1024  # the Collector's file receiver splits a line of 1 MiB
STATS = 8000  # a process's own and its workers', each with a peak

STATE_FILE = "process.json"
LATEST_METRICS_FILE = "metrics-latest.jsonl"
EVENTS_FILE = "logs-events.jsonl"
CALLS_FILE = "calls.txt"  # beside the processes' folders
LOG_FILE = "diagnostics.log"
TOKEN_FILE = "profiler-token"
NATIVE_FOLDER = "plugins/profile"  # where TensorBoard looks
PROFILES_FOLDER, CAPTURE_SUFFIX, VIEWS_SUFFIX = "profiles", ".capture.json", ".views.json"

WARM_UP, REGULAR, PROFILING = "warm-up", "regular work", "profiling"  # some of the causes that explain a slow step
HOST, WORKERS = "host", "workers"  # owners of memory, besides devices
RUNNING, FINISHED, FAILED, INTERRUPTED, EXITED, LOST = "running", "finished", "failed", "interrupted", "exited", "lost"


def fresh_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def folder_name(text: str) -> str:
    return re.sub(r"^[.-]|[^\w.@+=-]", "_", text)


def segment_name(signal: str, index: int) -> str:
    return f"{signal}-{index:06}.jsonl"


def segments(folder: Path, signal: str) -> list[Path]:
    return sorted(folder.glob(f"{signal}-[0-9]*.jsonl"), key=lambda path: (len(path.name), path.name))


def lines(file: Path) -> Iterator[bytes]:
    """There are none if a live job has just rotated it away."""
    with suppress(FileNotFoundError), file.open("rb") as opened:
        yield from opened


def profile_views(folder: Path, name: str) -> Path:
    return folder / PROFILES_FOLDER / f"{name}{VIEWS_SUFFIX}"


def profile_spans(folder: Path, name: str) -> Path:
    return folder / f"traces-profile-{name}.jsonl"


def all_profile_spans(folder: Path) -> list[Path]:
    return sorted(folder.glob(profile_spans(folder, "*").name))


def sum_stats(known: dict[str, Any], more: dict[str, Any]) -> dict[str, tuple[float, str]]:
    """Each is a value and its unit, by name."""
    found = dict(known)
    for name, (value, unit) in more.items():
        if name in found or len(found) < STATS:
            found[name] = found.get(name, (0,))[0] + value, unit
    return found


@dataclass(frozen=True)
class Ending:
    status: str
    time: float
    exit_code: int | None = None
    exception: Failure | None = None


@dataclass(frozen=True)
class SlowStep:
    kind: str
    number: int
    seconds: float
    usual_s: float  # 0 during warm-up
    phase: str  # that which grew the most
    stack: str | None

    @property
    def excess_s(self) -> float:
        return self.seconds - self.usual_s


@dataclass(frozen=True)
class Stall:
    """An overdue step."""

    hung: bool
    seconds: float  # since a phase last began or ended
    kind: str
    number: int
    phase: str
    stack: str | None


@dataclass
class ProcessState:
    """What `process.json` holds. Times are seconds since the epoch."""

    run_id: str
    job: str  # shared by the ranks of one job, and by nothing else in the run
    attempt: int
    rank: int
    world_size: int
    host: str
    pid: int
    program: str
    started: float
    updated: float
    runs_steps: bool = False  # False for a loader worker or a launcher, which is no rank
    position: dict[str, Any] | None = None  # the kind, number and phase of the step in progress
    ending: Ending | None = None
    frameworks: list[dict[str, Any]] = field(default_factory=list)
    exports: list[dict[str, Any]] = field(default_factory=list)
    apis: list[dict[str, Any]] = field(default_factory=list)  # those that took the most time
    calls_file: str | None = None
    memory: dict[str, Any] = field(default_factory=dict)  # readings, their trend, and why some are absent
    standstill: Stall | None = None
    hang_seconds: float | None = None
    slow_steps: list[SlowStep] = field(default_factory=list)  # the worst of those that nothing explains
    explained: list[dict[str, Any]] = field(default_factory=list)  # the others, by cause
    evaluated_after: list[int] = field(default_factory=list)  # the latest such training steps
    between_steps_s: float | None = None  # marked ones
    may_restart: bool = False
    course: dict[str, Any] | None = None  # training's step time, in stretches of `width` steps
    control: dict[str, Any] = field(default_factory=dict)  # its `socket`, and any `host` and `port`
    imported: str | None = None  # the file that it was made from
    warnings: list[str] = field(default_factory=list)
    boot_id: str | None = None
    booted: float | None = None  # by the same setting of the clock as the other times
    parent: int | None = None  # the pid of the process that started it
    workers_stats: dict[str, Any] = field(default_factory=dict)  # of those whose folders it has deleted
    format: int = FORMAT
