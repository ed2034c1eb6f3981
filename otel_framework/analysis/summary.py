"""The figures and the verdict of a run. `summary --json` prints this as it is, so its fields are a promise."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from otel_framework.analysis import wording
from otel_framework.analysis.finding import Finding
from otel_framework.analysis.findings import find
from otel_framework.analysis.no_steps import why_no_steps
from otel_framework.analysis.slow_steps import explanations
from otel_framework.analysis.stoppages import by_blame
from otel_framework.analysis.stragglers import RankTime, rank_times
from otel_framework.failure import Failure
from otel_framework.names import COMPUTE, DATA
from otel_framework.runs import layout
from otel_framework.runs.reader import Process, Run
from otel_framework.runs.totals import KindTotals

NOTABLE_SHARE = 0.1
_MOST_TELLING = (layout.RUNNING, layout.FAILED, layout.LOST, layout.INTERRUPTED, layout.EXITED, layout.FINISHED)


@dataclass(frozen=True)
class PhaseTime:
    name: str
    parent: str | None
    share: float
    total_s: float
    per_step_s: float
    device_per_step_s: float | None  # over the watched steps


@dataclass(frozen=True)
class Timing:
    """Host time of the steps of one kind."""

    total_s: float
    steps_per_second: float
    samples_per_second: float | None
    mean_s: float
    p50_s: float
    p90_s: float
    p99_s: float
    max_s: float
    phases: list[PhaseTime]


@dataclass(frozen=True)
class Summary:
    run_id: str
    program: str
    status: str
    exit_code: int | None
    exception: Failure | None
    position: dict[str, Any] | None
    elapsed_s: float
    ranks: int
    world_size: int
    rank: int  # the furthest; the counts and timings are its own
    steps: int
    eval_steps: int
    samples: int | None
    train: Timing | None
    eval: Timing | None
    asynchronous: str | None
    findings: list[Finding]
    why_no_steps: str | None
    dropped: dict[str, int]
    exports: list[dict[str, Any]]
    notes: list[str]
    apis: list[dict[str, Any]]  # the dearest first, each with its dearest `arguments`
    calls_file: str | None
    memory: dict[str, Any]  # `allocators`, `host` and `gpus`
    stats: list[dict[str, Any]]  # `value` is the sum over `processes`; one that is not finite is text
    explained: list[str]  # slow steps that had their reason
    by_rank: list[RankTime]
    profiles: list[dict[str, Any]]  # of all ranks, the oldest first
    imported: str | None  # the file that the run was made from


def summarize(run: Run) -> Summary:
    ranks, jobs = latest_job(run)
    furthest = max(ranks, key=lambda process: (process.totals.train.steps, -process.state.rank))
    stopped = [] if any(process.status == layout.RUNNING for process in ranks) else by_blame(ranks)
    telling = stopped[0] if stopped else min(ranks, key=lambda process: _MOST_TELLING.index(process.status))
    state, totals, ending = furthest.state, furthest.totals, telling.state.ending
    notes = [*run.problems, *(remark for each in state.frameworks for remark in each.get("remarks", ()))]
    if (COMPUTE, None) in totals.train.phases and (DATA, None) not in totals.train.phases:
        notes.append('No wait for data was seen: it is inside `compute` or `other`. phase("data") can mark it.')
    in_steps = totals.seconds_in_steps
    if (between := state.between_steps_s or 0) > max(1, NOTABLE_SHARE * in_steps):
        share = wording.share(between / (between + in_steps))
        notes.append(f"{wording.duration(between)} ({share}) went by between marked steps, and is not in the rates.")
    if jobs > 1:
        notes.append(
            f"This run holds {wording.count(jobs, 'job')} or attempts, and this is the latest. "
            "Name a process's subfolder to see another."
        )
    started = min(process.state.started for process in ranks)
    launched = _eldest(run.processes, started).state.started
    return Summary(
        run_id=state.run_id,
        program=state.program,
        status=telling.status,
        exit_code=ending.exit_code if ending else None,
        exception=ending.exception if ending else None,
        position=telling.state.position,
        elapsed_s=max(0, *(_ended(process) - process.state.started for process in ranks)),
        ranks=len(ranks),
        world_size=state.world_size,
        rank=state.rank,
        steps=totals.train.steps,
        eval_steps=totals.eval.steps,
        samples=totals.train.samples,
        train=_timing(totals.train),
        eval=_timing(totals.eval),
        asynchronous=furthest.asynchronous,
        findings=find(ranks),
        why_no_steps=None if totals.train.steps else why_no_steps(furthest),
        dropped=dict(sum((Counter(process.totals.dropped) for process in run.processes), Counter[str]())),
        exports=state.exports,
        notes=notes,
        apis=state.apis,
        calls_file=state.calls_file,
        memory={layer: state.memory[layer] for layer in ("allocators", "host", "gpus") if layer in state.memory},
        stats=_stats([each for each in run.processes if each.state.started >= launched]),
        explained=explanations(ranks),
        by_rank=rank_times(ranks),
        profiles=_profiles(ranks),
        imported=state.imported,
    )


def latest_job(run: Run) -> tuple[list[Process], int]:
    """One process for each rank of the newest job that trained, and the number of such jobs."""
    candidates = [process for process in run.processes if process.state.runs_steps] or run.processes
    leaders = [process for process in candidates if process.totals.train.steps] or candidates
    newest = max(leaders, key=lambda process: process.state.started)
    if not newest.state.runs_steps:
        newest = _eldest(leaders, newest.state.started)
    # The launchers of two nodes may count a restart differently.
    beside = [each for each in candidates if each.state.job == newest.state.job and _ended(each) > newest.state.started]
    members = sorted([*beside, *(each for each in candidates if _job(each) == _job(newest))], key=_progress)
    by_rank = {process.state.rank: process for process in members}
    others = {_job(each) for each in leaders if each.state.runs_steps} - set(map(_job, by_rank.values()))
    return [by_rank[rank] for rank in sorted(by_rank)], len(others) + 1


def _eldest(processes: list[Process], alive_at: float) -> Process:
    """That which started the others, as far as times can tell."""
    alive = (each for each in processes if max(_ended(each), each.state.started) >= alive_at)
    return min(alive, key=lambda process: process.state.started)


def _profiles(ranks: list[Process]) -> list[dict[str, Any]]:
    """The ranks of one request stay together."""
    found = [each for process in ranks for each in process.profiles]
    started = {each["id"]: each["started"] or 0 for each in found}
    return sorted(found, key=lambda each: (started[each["id"]], each["id"], each["rank"]))


def _stats(processes: list[Process]) -> list[dict[str, Any]]:
    found: dict[tuple[str, str], list[float]] = {}
    for process in processes:
        for name, (value, unit) in process.totals.stats.items():
            found.setdefault((name, unit), []).append(value)
    return [
        {"name": name, "unit": unit, "processes": len(values)}
        | {
            key: figure if math.isfinite(figure) else str(figure)
            for key, figure in (("value", sum(values)), ("least", min(values)), ("most", max(values)))
        }
        for (name, unit), values in sorted(found.items())
    ]


def _job(process: Process) -> tuple[str, int]:
    return process.state.job, process.state.attempt


def _progress(process: Process) -> tuple[bool, float]:
    return bool(process.totals.train.steps), process.state.started


def _ended(process: Process) -> float:
    return process.state.ending.time if process.state.ending else process.state.updated


def _timing(totals: KindTotals) -> Timing | None:
    steps = totals.duration
    if steps is None or not steps.total:
        return None
    phases = [
        PhaseTime(*key, spent.total / steps.total, spent.total, spent.total / steps.count, totals.device_seconds(key))
        for key, spent in totals.phases.items()
    ]
    rate = steps.count / steps.total
    return Timing(
        total_s=steps.total,
        steps_per_second=rate,
        samples_per_second=totals.samples and rate * totals.samples / totals.steps,
        mean_s=1 / rate,
        p50_s=steps.quantile(0.5),
        p90_s=steps.quantile(0.9),
        p99_s=steps.quantile(0.99),
        max_s=steps.most,
        phases=sorted(phases, key=lambda phase: -phase.share),
    )
