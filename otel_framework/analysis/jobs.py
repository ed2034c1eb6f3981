"""Which of a run's processes make up each of its jobs and attempts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_framework.analysis.families import Family, families
from otel_framework.runs.reader import Process, Run
from otel_framework.snapshot.process import Snapshot


class Job(NamedTuple):
    ranks: list[Process]  # one for each rank; of processes without ranks, the furthest
    leaders: list[Process]  # those that speak for the job: its ranks, or else the parent, if it has recorded anything
    children: list[Process]  # those that run steps beside the leaders, and are no ranks

    @property
    def processes(self) -> list[Process]:
        return self.leaders + self.children

    @property
    def furthest(self) -> Snapshot:
        return max(snapshots(self.ranks), key=lambda rank: (rank.totals.train.steps, -rank.rank))


def snapshots(processes: Iterable[Process]) -> list[Snapshot]:
    return [process.snapshot for process in processes]


def latest_job(run: Run) -> Job:
    return next(jobs(run))


def jobs(run: Run) -> Iterator[Job]:
    """The jobs that trained, the newest first. If none did, only the newest."""
    everyone, processes = snapshots(run.processes), {id(each.snapshot): each for each in run.processes}
    found = families(everyone)
    by_delegate = {id(_delegate(family)): family for family in found}
    others = {id(each) for parent, children in found for each in (parent, *children)} - by_delegate.keys()
    for ranks in _ranks([each for each in everyone if id(each) not in others]):
        own = [by_delegate.get(id(rank), Family(rank, [])) for rank in ranks]
        leaders = [parent for parent, _ in own if parent is not None]
        children = [child for family in own for child in family.children]
        yield Job(*([processes[id(each)] for each in part] for part in (ranks, leaders, children)))


def _delegate(family: Family) -> Snapshot:
    """The one process whose steps count as the family's."""
    if family.parent is not None and family.parent.world_size > 1:
        return family.parent
    members = filter(None, (family.parent, *family.children))
    return max(members, key=lambda each: (each.totals.train.steps, each.runs_steps))


def _ranks(everyone: list[Snapshot]) -> Iterator[list[Snapshot]]:
    """For each job, one process for each rank."""
    candidates = [each for each in everyone if each.runs_steps] or everyone
    trained = sorted((each for each in candidates if each.totals.train.steps), key=lambda each: -each.started)
    latest = trained[0] if trained else max(candidates, key=lambda each: each.started)
    by_name: dict[str, list[Snapshot]] = defaultdict(list)
    for each in candidates:
        by_name[each.job].append(each)
    seen = set[tuple[str, int]]()
    for newest in trained if trained and latest.runs_steps else [latest]:
        if not newest.runs_steps:
            newest = eldest(trained or candidates, newest.started)
        if _attempt(newest) in seen:
            continue
        left = (each for each in by_name[newest.job] if _attempt(each) not in seen)
        # The launchers of two nodes may count a restart differently.
        members = [each for each in left if each.attempt == newest.attempt or each.last_seen > newest.started]
        by_rank = {each.rank: each for each in sorted(members, key=_progress)}
        seen |= {_attempt(each) for each in (newest, *by_rank.values())}
        yield [by_rank[rank] for rank in sorted(by_rank)]


def eldest(processes: list[Snapshot], alive_at: float) -> Snapshot:
    """The process that started the others, as far as times can tell."""
    alive = (each for each in processes if max(each.last_seen, each.started) >= alive_at)
    return min(alive, key=lambda each: each.started)


def _attempt(process: Snapshot) -> tuple[str, int]:
    return process.job, process.attempt


def _progress(process: Snapshot) -> tuple[bool, float]:
    return bool(process.totals.train.steps), process.started
