"""The figures and the verdict of a run. `summary --json` prints this as it is, so its fields are a promise."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from otel_framework import wording
from otel_framework.analysis.explained import explanations
from otel_framework.analysis.jobs import eldest, latest_job
from otel_framework.analysis.no_steps import why_no_steps
from otel_framework.failure import Failure
from otel_framework.findings.finding import Finding
from otel_framework.findings.rank_times import RankTime, rank_times
from otel_framework.findings.registry import find_all
from otel_framework.findings.stopped_ranks import stopped_ranks
from otel_framework.names import COMPUTE, DATA
from otel_framework.position import Position
from otel_framework.runs.profile import Profile
from otel_framework.runs.reader import Process, Run
from otel_framework.snapshot.instrumentation import ApiTotals, ExportStatus
from otel_framework.snapshot.memory import AllocatorMemory, GpuReading, HostMemory, Memory
from otel_framework.snapshot.process import EXITED, FAILED, FINISHED, INTERRUPTED, LOST, RUNNING, Snapshot, Stage
from otel_framework.snapshot.totals import KindTotals, add_stats

NOTABLE_SHARE = 0.1
_STATUS_ORDER = (RUNNING, FAILED, LOST, INTERRUPTED, EXITED, FINISHED)  # a job has the first that any rank has


class PhaseTime(Struct, frozen=True):
    name: str
    parent: str | None
    share: float
    total_s: float
    per_step_s: float
    device_per_step_s: float | None  # over the watched steps


class Timing(Struct, frozen=True):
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


class MemoryLayers(Struct, frozen=True, omit_defaults=True):
    """All three are absent for a process that read no memory."""

    allocators: Sequence[AllocatorMemory] | None = None
    host: HostMemory | None = None
    gpus: Sequence[GpuReading] | None = None


class StatTotal(Struct, frozen=True):
    """A figure that is not finite is text."""

    name: str
    unit: str
    processes: int
    value: float | str  # the sum over the processes
    least: float | str
    most: float | str


class Summary(Struct, frozen=True):
    run_id: str
    program: str
    status: str
    stage: Stage | None
    exit_code: int | None
    exception: Failure | None
    position: Position | None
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
    ignored: list[str]  # the kinds that were found, and left out because of OTEL_FRAMEWORK_IGNORE
    why_no_steps: str | None
    dropped: dict[str, int]
    exports: Sequence[ExportStatus]
    notes: list[str]
    apis: Sequence[ApiTotals]  # the slowest first
    calls_file: str | None
    memory: MemoryLayers
    stats: list[StatTotal]
    explained: list[str]  # slow steps that had a known cause
    by_rank: list[RankTime]
    profiles: list[Profile]  # of all ranks, the oldest first
    imported: str | None  # the file that the run was made from


def summarize(run: Run) -> Summary:
    processes, jobs = latest_job(run)
    ranks, everyone = [each.snapshot for each in processes], [each.snapshot for each in run.processes]
    furthest = max(ranks, key=lambda rank: (rank.totals.train.steps, -rank.rank))
    stopped = [] if any(rank.status == RUNNING for rank in ranks) else stopped_ranks(ranks)
    decisive = stopped[0] if stopped else min(ranks, key=lambda rank: _STATUS_ORDER.index(rank.status))
    totals, ending, memory = furthest.totals, decisive.ending, furthest.memory
    launched = eldest(everyone, min(rank.started for rank in ranks)).started
    found, ignored = find_all(ranks), {kind for rank in ranks for kind in rank.ignored}
    return Summary(
        run_id=furthest.run_id,
        program=furthest.program,
        status=decisive.status,
        stage=decisive.stage,
        exit_code=ending.exit_code if ending else None,
        exception=ending.exception if ending else None,
        position=decisive.position,
        elapsed_s=max(0, *(rank.last_seen - rank.started for rank in ranks)),
        ranks=len(ranks),
        world_size=furthest.world_size,
        rank=furthest.rank,
        steps=totals.train.steps,
        eval_steps=totals.eval.steps,
        samples=totals.train.samples,
        train=_timing(totals.train),
        eval=_timing(totals.eval),
        asynchronous=furthest.asynchronous,
        findings=[finding for finding in found if finding.kind not in ignored],
        ignored=sorted(ignored.intersection(finding.kind for finding in found)),
        why_no_steps=None if totals.train.steps else why_no_steps(furthest),
        dropped=dict(sum((Counter(each.totals.dropped) for each in everyone), Counter[str]())),
        exports=furthest.exports,
        notes=[*run.problems, *_notes(furthest, jobs)],
        apis=furthest.apis,
        calls_file=furthest.calls_file,
        memory=MemoryLayers() if memory == Memory() else MemoryLayers(memory.allocators, memory.host, memory.gpus),
        stats=_stats([each for each in everyone if each.started >= launched]),
        explained=explanations(ranks),
        by_rank=rank_times(ranks),
        profiles=_profiles(processes),
        imported=furthest.imported,
    )


def _notes(rank: Snapshot, jobs: int) -> list[str]:
    notes = [remark for framework in rank.frameworks for remark in framework.remarks]
    if rank.totals.train.phase(COMPUTE) and not rank.totals.train.phase(DATA):
        notes.append(
            "No wait for data was seen, so any such wait is counted as `compute` or `other`. "
            'To time it, put otel_framework.phase("data") around the fetch.'
        )
    in_steps = rank.totals.seconds_in_steps
    if (between := rank.between_steps_s or 0) > max(1, NOTABLE_SHARE * in_steps):
        share = wording.share(between / (between + in_steps))
        notes.append(f"{wording.duration(between)} ({share}) went by between marked steps. The rates leave it out.")
    if jobs > 1:
        notes.append(
            f"This run holds {wording.count(jobs, 'job')} or attempts, and this is the latest. "
            "Name a process's subfolder to see another."
        )
    return notes


def _profiles(ranks: list[Process]) -> list[Profile]:
    """The ranks of one request stay together."""
    found = [each for process in ranks for each in process.profiles]
    started = {each.id: each.started or 0 for each in found}
    return sorted(found, key=lambda each: (started[each.id], each.id, each.rank))


def _stats(processes: list[Snapshot]) -> list[StatTotal]:
    found: dict[tuple[str, str], list[float]] = {}
    for process in processes:
        for name, (value, unit) in add_stats(process.totals.stats, process.workers_stats).items():
            found.setdefault((name, unit), []).append(value)

    def shown(figure: float) -> float | str:
        return figure if math.isfinite(figure) else str(figure)

    return [
        StatTotal(name, unit, len(values), shown(sum(values)), shown(min(values)), shown(max(values)))
        for (name, unit), values in sorted(found.items())
    ]


def _timing(totals: KindTotals) -> Timing | None:
    steps = totals.duration
    if steps is None or not steps.total:
        return None
    phases = [
        PhaseTime(each.name, each.parent, spent / steps.total, spent, spent / steps.count, totals.device_seconds(each))
        for each in totals.phases
        for spent in [each.host.total]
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
