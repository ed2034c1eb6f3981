"""The end of a process: store the rest, judge the run and say what was found. The one door from a job to analysis."""

import os
from contextlib import suppress
from dataclasses import replace

from otel_framework import diagnostics
from otel_framework.analysis.summary import summarize
from otel_framework.distro.process import Process
from otel_framework.pipeline import events
from otel_framework.recording.framework import frameworks
from otel_framework.report.exit_summary import exit_summary, nothing_recorded
from otel_framework.runs import reader
from otel_framework.runs.layout import Ending
from otel_framework.runs.totals import Totals

RANKS_READ_AT_EXIT = 64  # more would hold up the exit


def close(process: Process, ending: Ending, at: int, export_wait: float) -> None:
    session = process.session
    process.ending = ending
    process.stop_recording(ending, at)
    if session.api_calls is not None:
        session.api_calls.tracer.report_unknown()
    # A launcher imports its framework too, but it is the ranks that have something to say.
    explains = session.is_root and not process.recorder.runs_steps and not _children_recorded(process)
    if not process.is_started:
        process.user_telemetry.collect_metrics()  # an observable's first measurement wakes the process
    if (explains and frameworks) or process.stats.has_work():
        process.ensure_started()
    if process.pipeline is None:
        if explains and session.settings.summary:
            diagnostics.say(nothing_recorded())
        return
    process.finish_readings()
    process.pipeline.stop(lambda: _last_events(process, ending), export_wait=export_wait)
    process.stats.close()
    process.control.close()
    if session.settings.summary and (explains or _speaks_for_the_job(process)):
        _print_summary(process)


def _speaks_for_the_job(process: Process) -> bool:
    if not process.recorder.runs_steps or process.identity.rank != 0:
        return False
    if process.recorder.latest_kind is not None or process.identity.world_size > 1:
        return True
    return process.session.is_root and not _children_recorded(process)


def _children_recorded(process: Process) -> bool:
    if not any(os.times()[2:4]):
        return False
    if (runs := process.session.runs) is None:
        return True  # there is no telling
    own = process.pipeline.folder.path if process.pipeline and process.pipeline.folder else None
    with suppress(OSError):
        recent = (run for run in runs.iterdir() if run.is_dir() and run.stat().st_mtime >= process.started - 0.05)
        return any(folder != own for run in recent for folder in run.iterdir())
    return False


def _own_run(process: Process) -> reader.Run:
    assert process.pipeline is not None
    totals = Totals.parse(batch.line() for batch in process.pipeline.latest_metrics)
    return reader.Run(None, [reader.Process(process.state(), totals)], [])


def _last_events(process: Process, ending: Ending) -> list[events.Event]:
    if not process.announced:
        return []
    found = [
        events.finding(finding.kind, finding.message, finding.step, finding.phase)
        for finding in summarize(_own_run(process)).findings
        if finding.kind not in ("slow_step", "hang")  # told as they happened
    ]
    return [*found, events.run_end(ending)]


def _print_summary(process: Process) -> None:
    folder = process.pipeline.folder if process.pipeline else None
    run = folder.path.parent if folder and not folder.failing else None
    summary = summarize(_own_run(process))
    if run is not None and 1 < summary.world_size <= RANKS_READ_AT_EXIT:
        with suppress(reader.RunError, OSError):
            others = summarize(reader.read_run(run, profiles=False))
            if others.ranks == summary.world_size:
                summary = replace(summary, findings=others.findings)
    diagnostics.say(exit_summary(summary, run))
