"""Accounts for a run's time over all its attempts. `summary --json` prints these, so their fields are a promise."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

from msgspec import Struct

from otel_framework.analysis.jobs import Job, attempt_numbers, snapshots
from otel_framework.analysis.verdict import decisive
from otel_framework.findings.stalls import stall_of, stalled_ranks
from otel_framework.findings.stopped_ranks import SNAPSHOT_LAG_SECONDS
from otel_framework.names import DATA, DOWNTIME, LOST_WORK, OTHER, STALLED, STARTUP, TIME_CATEGORIES, TRAINING
from otel_framework.snapshot.process import FAILED, INTERRUPTED, LOST, RUNNING, Snapshot
from otel_framework.snapshot.run_time import RunTime


class AttemptTime(Struct, frozen=True):
    attempt: int
    steps: int
    status: str
    reason: str | None  # why it ended, unless it finished
    started: float  # seconds since the epoch
    wall_seconds: float
    saved_steps: int | None  # of its own steps, those that its last checkpoint holds
    lost_steps: int | None
    seconds: Mapping[str, float] | None  # by category; None if it was not recorded, or ran beside a later job


class Goodput(Struct, frozen=True):
    share: float  # of the wall time, spent on training that was kept
    wall_seconds: float
    lost_steps: int
    seconds: Mapping[str, float]
    failures: int
    checkpoint_s: float | None  # the time that one save takes
    checkpoint_interval_s: float | None  # the advised time between saves
    checkpoint_interval_steps: int | None


def attempts(jobs: Sequence[Job]) -> list[AttemptTime]:
    """Both are in order, the oldest first."""
    starts = [_start(job) for job in jobs]
    found: list[AttemptTime] = []
    next_starts = [*accumulate(reversed(starts), min, initial=math.inf)][-2::-1]
    for index, (job, number, start) in enumerate(zip(jobs, attempt_numbers(jobs), starts, strict=True)):
        own, leader, later = _speaker(job), decisive(job), jobs[index + 1 : index + 2]
        end = max(each.last_seen + each.silent_s * _is_frozen_now(each) for each in snapshots(job.processes))
        next_start = next_starts[index]
        overlaps = end > next_start + SNAPSHOT_LAG_SECONDS or (leader.status == RUNNING and bool(later))
        wall = max(0, (end if overlaps else min(end, next_start)) - start)
        time = own.run_time
        lost = _lost_steps(job, time, _speaker(later[0]) if later else None) if time and not overlaps else None
        seconds = _seconds(job, own, time, start, wall, lost) if time and lost is not None else None
        steps, saved = job.furthest.totals.train.steps, time.saved_steps if time else None
        found.append(AttemptTime(number, steps, leader.status, _reason(job), start, wall, saved, lost, seconds))
    return found


def _start(job: Job) -> float:
    return min(each.started - (each.run_time.launcher_s if each.run_time else 0) for each in snapshots(job.processes))


def _speaker(job: Job) -> Snapshot:
    """The rank whose time stands for the job's. Often only one rank saves."""

    def merit(rank: Snapshot) -> tuple[int, int, int]:
        return (rank.run_time and rank.run_time.saved_steps) or 0, rank.totals.train.steps, -rank.rank

    return max(snapshots(job.ranks), key=merit)


def _is_frozen_now(rank: Snapshot) -> bool:
    return rank.status == RUNNING and not rank.freeze and stall_of(rank) is not rank.stall


def _lost_steps(job: Job, time: RunTime, successor: Snapshot | None) -> int:
    own, status = job.furthest, decisive(job).status
    steps, first = own.totals.train.steps, own.step_times.first if own.step_times else 0
    if successor is not None and successor.step_times and successor.step_times.first:  # it numbers its own steps
        return max(0, min(steps, first + steps - successor.step_times.first))
    resumed = time.saved_steps is not None and successor and successor.run_time and successor.run_time.loaded
    return max(0, steps - (time.saved_steps or 0)) if resumed or status in (FAILED, LOST, INTERRUPTED) else 0


def _seconds(job: Job, own: Snapshot, time: RunTime, start: float, wall: float, lost: int) -> dict[str, float]:
    seconds = {name: time.seconds.get(name, 0) for name in TIME_CATEGORIES}
    seconds[STARTUP] += own.started - start
    if hung := [stall.seconds for stall, _ in stalled_ranks(snapshots(job.ranks)) if stall.hung]:
        seconds[STALLED] += max(hung)
        seconds[STARTUP] -= min(seconds[STARTUP], max(hung)) * (not own.totals.train.steps)
    for name in (TRAINING, DATA) if lost else ():
        moved = seconds[name] * min(1, lost / max(1, own.totals.train.steps))
        seconds[name], seconds[LOST_WORK] = seconds[name] - moved, seconds[LOST_WORK] + moved
    if (total := sum(seconds.values())) > wall:  # steps ran side by side, in several threads
        return {name: spent * wall / total for name, spent in seconds.items()}
    return seconds | {OTHER: seconds[OTHER] + wall - total}


def _reason(job: Job) -> str | None:
    leader = decisive(job)
    if leader.status not in (FAILED, LOST, INTERRUPTED):
        return None
    if leader.death is not None:
        reason = leader.death.cause
    else:
        error = leader.ending and leader.ending.exception
        reason = (
            f"{error!s:.120}".splitlines()[0] if error else f"exit status {leader.ending and leader.ending.exit_code}"
        )
    return f"hang, then {reason}" if stalled_ranks(snapshots(job.ranks)) else reason


def goodput(jobs: Sequence[Job], times: Sequence[AttemptTime]) -> Goodput | None:
    counted = [(_speaker(job), each, each.seconds) for job, each in zip(jobs, times, strict=True) if each.seconds]
    if not counted or times[-1].seconds is None:
        return None
    wall = times[-1].started + times[-1].wall_seconds - counted[0][1].started
    seconds = {name: sum(own[name] for *_, own in counted) for name in TIME_CATEGORIES}
    seconds[DOWNTIME] = max(0, wall - sum(seconds.values()))
    failures = sum(each.status in (FAILED, LOST) for _, each, _ in counted)
    saving = [rank.run_time for rank, *_ in counted if rank.run_time and rank.run_time.saves]
    cost = sum(each.saving_s for each in saving) / sum(each.saves for each in saving) if saving else None
    interval = steps = None
    if cost and failures:  # Young's formula
        interval = math.sqrt(2 * cost * (wall - seconds[DOWNTIME]) / failures)
        if stepping := seconds[TRAINING] + seconds[DATA] + seconds[LOST_WORK]:
            steps = max(1, round(interval * sum(each.steps for _, each, _ in counted) / stepping))
    lost = sum(each.lost_steps or 0 for _, each, _ in counted)
    return Goodput(seconds[TRAINING] / wall if wall else 0, wall, lost, seconds, failures, cost, interval, steps)
