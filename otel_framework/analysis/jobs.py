"""Which of a run's processes make up its latest job."""

from otel_framework.runs.reader import Process, Run
from otel_framework.snapshot.process import Snapshot


def latest_job(run: Run) -> tuple[list[Process], int]:
    """One process for each rank of the newest job that trained, and the number of such jobs."""
    everyone = [process.snapshot for process in run.processes]
    candidates = [each for each in everyone if each.runs_steps] or everyone
    leaders = [each for each in candidates if each.totals.train.steps] or candidates
    newest = max(leaders, key=lambda each: each.started)
    if not newest.runs_steps:
        newest = eldest(leaders, newest.started)
    # The launchers of two nodes may count a restart differently.
    beside = [each for each in candidates if each.job == newest.job and each.last_seen > newest.started]
    members = sorted([*beside, *(each for each in candidates if _job(each) == _job(newest))], key=_progress)
    by_rank = {each.rank: each for each in members}
    others = {_job(each) for each in leaders if each.runs_steps} - set(map(_job, by_rank.values()))
    processes = {id(process.snapshot): process for process in run.processes}
    return [processes[id(by_rank[rank])] for rank in sorted(by_rank)], len(others) + 1


def eldest(processes: list[Snapshot], alive_at: float) -> Snapshot:
    """The process that started the others, as far as times can tell."""
    alive = (each for each in processes if max(each.last_seen, each.started) >= alive_at)
    return min(alive, key=lambda each: each.started)


def _job(process: Snapshot) -> tuple[str, int]:
    return process.job, process.attempt


def _progress(process: Snapshot) -> tuple[bool, float]:
    return bool(process.totals.train.steps), process.started
