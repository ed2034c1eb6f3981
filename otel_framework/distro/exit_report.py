"""Which process prints the exit summary, and what it prints. The one module of a job that loads the views."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from otel_framework import diagnostics
from otel_framework.analysis.summary import summarize
from otel_framework.distro.process import Process
from otel_framework.pipeline.background import call_within
from otel_framework.report.exit_summary import exit_summary, nothing_recorded
from otel_framework.runs import reader
from otel_framework.snapshot.process import Snapshot

RANKS_READ_AT_EXIT = 64  # more would hold up the exit
READ_SECONDS = 5  # for a run folder that may have stalled


def explains_no_steps(process: Process) -> bool:
    """A launcher imports its framework too, but it is the ranks that have something to say."""
    return process.is_root and not process.recorder.runs_steps and not _children_recorded(process)


def report(process: Process, *, explains: bool) -> None:
    if (pipeline := process.pipeline) is None:
        if explains:
            diagnostics.say(nothing_recorded())
    elif pipeline.snapshot is not None and (explains or _speaks_for_the_job(process)):
        _print_summary(pipeline.snapshot, process.folder if pipeline.disk.is_up_to_date else None)


def _speaks_for_the_job(process: Process) -> bool:
    if not process.recorder.runs_steps or process.identity.rank != 0:
        return False
    if process.recorder.latest_kind is not None or process.identity.world_size > 1:
        return True
    return process.is_root and not _children_recorded(process)


def _children_recorded(process: Process) -> bool:
    """True also where there is no telling."""
    if not any(os.times()[2:4]):
        return False
    if (runs := process.context.runs) is None:
        return True

    def look() -> bool:
        with suppress(OSError):
            recent = (run for run in runs.iterdir() if run.is_dir() and run.stat().st_mtime >= process.started - 0.05)
            return any(folder != process.folder for run in recent for folder in run.iterdir())
        return False

    return call_within(READ_SECONDS, "exit", look) is not False


def _print_summary(snapshot: Snapshot, folder: Path | None) -> None:
    summary = summarize(reader.Run(None, [reader.Process(snapshot)], []))
    if folder is not None and 1 < summary.world_size <= RANKS_READ_AT_EXIT:
        run = call_within(READ_SECONDS, "exit", lambda: _read_all_ranks(folder.parent))
        if run is not None and (whole := summarize(run)).ranks == summary.world_size:
            summary = replace(summary, findings=whole.findings)
    diagnostics.say(exit_summary(summary, folder and folder.parent))


def _read_all_ranks(run: Path) -> reader.Run | None:
    with suppress(reader.RunError, OSError):
        return reader.read_run(run, profiles=False)
    return None
