"""`report`: one HTML file that needs no network."""

from collections.abc import Collection
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from otel_framework.analysis import wording
from otel_framework.analysis.summary import Summary, latest_job, summarize
from otel_framework.names import TRAIN
from otel_framework.report import charts, memory, profiles, sentences
from otel_framework.report.waterfalls import waterfalls
from otel_framework.runs.layout import SlowStep
from otel_framework.runs.reader import Process, Run
from otel_framework.version import __version__

MARKS = 100
PROFILES, PROFILE_ROWS = 8, 100


def render(run: Run, wanted_steps: Collection[int]) -> tuple[str, set[int]]:
    """The page, and the numbers of the steps that it has waterfalls of."""
    summary, (ranks, _) = summarize(run), latest_job(run)
    shown = next(process for process in ranks if process.state.rank == summary.rank)
    growing = {finding.rank for finding in summary.findings if finding.kind == "memory_growth"}
    hungriest = next((process for process in ranks if process.state.rank in growing), shown)
    falls = waterfalls(summary, ranks, wanted_steps)
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = templates.get_template("page.html").render(
        summary=summary,
        started=min(process.state.started for process in ranks),
        step_times=_step_times(summary, shown, ranks, falls.steps),
        heat=charts.heat_map(summary.by_rank) if summary.by_rank[1:] else None,
        memory_rank=hungriest.state.rank,
        memory_rows=memory.rows(hungriest.state.memory),
        trend=_trend(hungriest),
        falls=falls,
        profiles=[
            (profiles.title(each), profiles.views(each, PROFILE_ROWS), profiles.remarks(each))
            for each in profiles.newest_first(summary.profiles)[:PROFILES]
        ],
        opening=next(iter([*wanted_steps, *(each.step for each in summary.findings if each.step is not None)]), None),
        wording=wording,
        sentences=sentences,
        version=__version__,
    )
    return page, {step["number"] for step in falls.steps}


def _step_times(
    summary: Summary, shown: Process, ranks: list[Process], kept: list[dict[str, Any]]
) -> dict[str, Any] | None:
    if shown.state.course:
        means, worst = charts.step_time_lines(shown.state.course)
    else:  # an early run has only its kept steps
        means = worst = [(s["number"], s["ranks"][0]["spans"][0][3] / 1e6) for s in kept if s["kind"] == TRAIN]
    if not means:
        return None
    alarms = {(each.rank, each.step) for each in summary.findings if each.kind == "slow_step"}
    marks: list[tuple[SlowStep, str]] = [
        (slow, "") for p in ranks for slow in p.state.slow_steps if (p.state.rank, slow.number) in alarms
    ]
    usual = summary.train.p50_s if summary.train else 0
    for cause in shown.state.explained:
        marks += [(slow, cause["cause"]) for slow in cause["latest"] if slow.seconds > 2 * usual]
    marks = [mark for mark in marks if mark[0].kind == TRAIN][:MARKS]
    plot = charts.Plot([*means, *worst, *((s.number, s.seconds) for s, _ in marks)], wording.duration, log=True)
    width = shown.state.course["width"] if shown.state.course else None
    return {"plot": plot, "means": means, "band": [*worst, *reversed(means)], "marks": marks, "width": width}


def _trend(process: Process) -> dict[str, Any] | None:
    lines = {owner: points for owner, points in process.state.memory.get("trend", {}).items() if points[1:]}
    if not lines:
        return None
    return {"plot": charts.Plot((point for points in lines.values() for point in points), wording.size), "lines": lines}
