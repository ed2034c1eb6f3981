"""Finds a run and reads its processes, whether they are running, finished or were killed."""

import json
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from otel_framework import clock
from otel_framework.failure import Failure
from otel_framework.runs import layout
from otel_framework.runs.layout import Ending, ProcessState, SlowStep, Stall
from otel_framework.runs.totals import Totals

T = TypeVar("T", ProcessState, SlowStep, Stall)

SILENT_SECONDS = 30  # a live process updates its state every 1.5 s
LARGEST_SKEW_SECONDS, SECOND_LOOK_SECONDS = 3600, 2.5
CLOCK_JUMP_SECONDS = 0.05
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)


class RunError(Exception):
    """The message is for the user."""


@dataclass(frozen=True)
class Process:
    state: ProcessState
    totals: Totals
    folder: Path | None = None
    profiles: list[dict[str, Any]] = field(default_factory=list)

    @property
    def status(self) -> str:
        state = self.state
        if state.ending is not None:
            return state.ending.status
        recent = time.time() - state.updated < SILENT_SECONDS
        alive = is_alive(state) if state.host == socket.gethostname() else recent
        return layout.RUNNING if alive else layout.LOST

    @property
    def asynchronous(self) -> str | None:
        """What ran the work after the host had moved on, which makes host time mislead."""
        return next(filter(None, (framework["asynchronous"] for framework in self.state.frameworks)), None)


@dataclass(frozen=True)
class Run:
    folder: Path | None
    processes: list[Process]
    problems: list[str]  # files that could not be read


def is_alive(state: ProcessState) -> bool:
    """Of a process on this machine."""
    import psutil

    try:
        process = psutil.Process(state.pid)
        # A process that began after the last update has only inherited the number.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < state.updated + 2
    except psutil.Error:
        return False


def find_run(name: str | None, root: Path, *, running_first: bool = False) -> Path:
    """`name` is a run's id, its folder, a folder of runs or one process's folder. None means the newest in `root`."""
    for path in (root,) if name is None else (Path(name), root / layout.folder_name(name)):
        if _state_files(path):
            return path
        if states := sorted(path.glob(f"*/*/{layout.STATE_FILE}"), key=_changed, reverse=True):
            return next(filter(_is_running, states if running_first else ()), states[0]).parents[1]
    if name is None:
        raise RunError(f"no run in {root}; record one with: opentelemetry-instrument python train.py")
    raise RunError(f"no run named {name!r}, as a folder or in {root}")


def _is_running(file: Path) -> bool:
    with suppress(OSError, RunError, *DAMAGE):
        return Process(read_state(file), Totals()).status == layout.RUNNING
    return False


def _changed(file: Path) -> float:
    with suppress(FileNotFoundError):  # a live job deletes its oldest workers' folders
        return file.stat().st_mtime
    return 0


def _state_files(folder: Path) -> list[Path]:
    return sorted([*folder.glob(layout.STATE_FILE), *folder.glob(f"*/{layout.STATE_FILE}")])


def unread_captures(folder: Path) -> list[Path]:
    """Those whose job could not have them read, or has not yet."""
    pattern = f"{layout.PROFILES_FOLDER}/*{layout.CAPTURE_SUFFIX}"
    records = [*folder.glob(pattern), *folder.glob(f"*/{pattern}")]
    names = (record.name.removesuffix(layout.CAPTURE_SUFFIX) for record in records)
    return [
        record
        for record, name in zip(records, names, strict=True)
        if not layout.profile_views(record.parents[1], name).exists()
    ]


def read_run(folder: Path, track: Callable[[list[Path]], Iterable[Path]] = iter, *, profiles: bool = True) -> Run:
    processes, problems = [], []
    for file in track(_state_files(folder)):
        try:
            state = read_state(file)
        except FileNotFoundError:
            continue
        except (OSError, *DAMAGE) as error:
            problems.append(f"{file} cannot be read ({error})")
            continue
        found = _read_profiles(file.parent, problems) if profiles else []
        processes.append(Process(state, read_totals(state, file.parent, problems), file.parent, found))
    if not processes:
        raise RunError(problems[0] if problems else f"no run in {folder}")
    return Run(folder, _by_one_clock(processes), problems)


def _by_one_clock(processes: list[Process]) -> list[Process]:
    """If a machine's clock has been set, its processes' times are moved to its latest setting."""
    states = sorted((each.state for each in processes), key=lambda state: state.updated - (state.booted or 0))
    latest = {(state.host, state.boot_id): state.booted or 0 for state in states}
    latest[socket.gethostname(), clock.boot_id()] = clock.booted()

    def moved(state: ProcessState) -> ProcessState:
        if not state.boot_id or state.booted is None:
            return state
        if abs(jump := latest[state.host, state.boot_id] - state.booted) < CLOCK_JUMP_SECONDS:
            return state
        started, updated, booted = state.started + jump, state.updated + jump, state.booted + jump
        ending = state.ending and replace(state.ending, time=state.ending.time + jump)
        return replace(state, started=started, updated=updated, booted=booted, ending=ending)

    return [replace(process, state=moved(process.state)) for process in processes]


def with_a_second_look(run: Run) -> Run:
    """A silent process on another machine may only have a slow clock. Then its state goes on changing."""

    def doubtful(process: Process) -> bool:
        elsewhere, age = process.state.host != socket.gethostname(), time.time() - process.state.updated
        return elsewhere and process.state.ending is None and SILENT_SECONDS <= age < LARGEST_SKEW_SECONDS

    def checked(process: Process) -> Process:
        if process.folder is not None and doubtful(process):
            with suppress(OSError, *DAMAGE):
                if (state := read_state(process.folder / layout.STATE_FILE)).updated > process.state.updated:
                    skew = time.time() - state.updated
                    return replace(process, state=replace(state, started=state.started + skew, updated=time.time()))
        return process

    if any(map(doubtful, run.processes)):
        time.sleep(SECOND_LOOK_SECONDS)
    return replace(run, processes=list(map(checked, run.processes)))


def read_state(file: Path) -> ProcessState:
    stored = json.loads(file.read_bytes())
    if int(stored["format"]) > layout.FORMAT:
        raise RunError(f"{file.parent} has format {stored['format']}; upgrade otel-framework to read it")
    if ending := stored.get("ending"):
        exception = ending.get("exception")
        exception = exception and Failure(*(str(exception[each.name]) for each in fields(Failure)))
        stored["ending"] = Ending(ending["status"], ending["time"], ending.get("exit_code"), exception)
    if standstill := stored.get("standstill"):
        stored["standstill"] = _built(Stall, standstill)
    stored["slow_steps"] = [_built(SlowStep, each) for each in stored.get("slow_steps", ())]
    for cause in stored.get("explained", ()):
        cause["latest"] = [_built(SlowStep, each) for each in cause["latest"]]
    if stored.get("booted") is not None:
        stored["booted"], stored["boot_id"] = float(stored["booted"]), stored["boot_id"] and str(stored["boot_id"])
    stored["workers_stats"] = layout.sum_stats({}, stored.get("workers_stats", {}))
    return _built(ProcessState, stored)


def _built(kind: type[T], stored: dict[str, Any]) -> T:
    for each in fields(kind):
        wanted = str if each.type is str else int | float
        if each.type in (str, int, float) and not isinstance(stored[each.name], wanted):
            raise ValueError(f"{each.name} is not {'text' if each.type is str else 'a number'}")
    return kind(**{each.name: stored[each.name] for each in fields(kind) if each.name in stored})


def _read_profiles(folder: Path, problems: list[str]) -> list[dict[str, Any]]:
    found = []
    for file in sorted(folder.glob(f"{layout.PROFILES_FOLDER}/*{layout.VIEWS_SUFFIX}")):
        try:
            profile = json.loads(file.read_bytes())
            found.append(profile | {"file": str(folder / profile["file"])})
        except (OSError, *DAMAGE) as error:
            problems.append(f"{file} cannot be read ({error})")
    return found


def read_totals(state: ProcessState, folder: Path, problems: list[str]) -> Totals:
    totals = _own_totals(folder, problems)
    return replace(totals, stats=layout.sum_stats(totals.stats, state.workers_stats))


def _own_totals(folder: Path, problems: list[str]) -> Totals:
    """The latest snapshot or, if a power cut or a copy has spoilt it, the newest whole one in the history."""
    latest = folder / layout.LATEST_METRICS_FILE
    try:
        if content := latest.read_bytes().strip():
            return Totals.parse(content.splitlines())
    except FileNotFoundError:
        pass
    except (OSError, *DAMAGE):
        problems.append(f"{latest} is damaged; using the last export before it")
    for segment in reversed(layout.segments(folder, "metrics")):
        for line in reversed(list(layout.lines(segment))):
            try:
                totals = Totals.parse([line])
            except DAMAGE:
                continue
            if totals.train.steps or totals.eval.steps:
                return totals
    return Totals()
