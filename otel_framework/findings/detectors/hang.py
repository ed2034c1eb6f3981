"""A job that has stopped making progress, and which rank the others wait for."""

from collections.abc import Sequence

from otel_framework import wording
from otel_framework.findings.finding import Detector, Finding, at_once, subject
from otel_framework.findings.rank_times import WAITS
from otel_framework.findings.stopped_ranks import SNAPSHOT_LAG_SECONDS
from otel_framework.names import COLLECTIVE, COMPUTE, OTHER, TRAIN
from otel_framework.position import Position
from otel_framework.settings import LARGEST
from otel_framework.snapshot.process import RUNNING, Snapshot
from otel_framework.snapshot.steps import Stall

KIND = "hang"
STUCK_ADVICE = "Look at what the last line of the stack waits for, and give that wait a time-out."
ALL_WAIT_ADVICE = (
    "Every rank is waiting. Check that all ranks make the same collective calls, then check the network and the GPUs."
)


def stall_of(rank: Snapshot) -> Stall | None:
    """A process that is stopped, or whose native code holds the GIL, cannot report its own hang. It falls silent."""
    if rank.hang_seconds and rank.silent_s > rank.hang_seconds + SNAPSHOT_LAG_SECONDS and rank.status == RUNNING:
        at = rank.position or Position(TRAIN, max(0, rank.totals.train.steps - 1), OTHER)
        return Stall(True, rank.silent_s, at.kind, at.number, OTHER, None)
    return rank.stall


def find(ranks: Sequence[Snapshot]) -> list[Finding]:
    stalled = [(stall, rank) for rank in ranks if (stall := stall_of(rank))]
    hung_in = [stall.phase for stall, _ in stalled if stall.hung]
    in_a_wait = {rank.rank for stall, rank in stalled if stall.phase in WAITS}
    one_works = any(rank.status == RUNNING and rank.rank not in in_a_wait for rank in ranks)
    # Ranks may wait long for one that is busy, as when it evaluates alone.
    if not hung_in or (one_works and all(phase in WAITS for phase in hung_in)):
        return []
    stalled.sort(key=lambda pair: (pair[0].phase == COLLECTIVE, pair[0].phase == COMPUTE, pair[0].number))
    waiting = [rank.rank for stall, rank in stalled if stall.phase == COLLECTIVE]
    late = [rank.rank for stall, rank in stalled if stall.phase != COLLECTIVE]
    awaited = late or set(range(ranks[0].world_size)).difference(waiting)
    waiters = wording.ranks(waiting) if waiting else ""
    # With one rank's snapshot alone, as inside a job, nothing says which of the others is late.
    laggards = "" if not awaited else wording.ranks(awaited) if ranks[1:] else "other ranks"
    return [_hang(stall, rank, waiters, laggards) for stall, rank in stalled]


def _hang(stall: Stall, rank: Snapshot, waiters: str, laggards: str) -> Finding:
    who = subject(rank) + f", on {rank.host}," * (rank.world_size > 1)
    message = (
        f"{who} {'has' if rank.status == RUNNING else 'had'} made no progress for {wording.duration(stall.seconds)}, "
        f"in {stall.kind} step {stall.number:,}, {wording.in_phase(stall.phase)}{wording.inside(stall.stack)}."
    )
    advice: str | None = STUCK_ADVICE
    if stall.stack is None:
        message += " Its Python threads are not running: the process is stopped, or native code holds the GIL."
        advice = f"Run `py-spy dump --native --pid {rank.pid}` to see where it is."
    if stall.phase != COLLECTIVE:
        message += f" It has not reached the collective that {waiters} entered." if waiters else ""
    elif laggards:
        message, advice = f"{message} It waits for {laggards}.", None
    else:
        advice = ALL_WAIT_ADVICE
    return Finding(KIND, message, advice, rank.rank, stall.number, stall.phase, stall.stack, {"seconds": stall.seconds})


def why_unchecked(ranks: Sequence[Snapshot]) -> str | None:
    if ranks[0].imported:
        return "a profile does not say how its job ended"
    if all((rank.hang_seconds or 0) >= LARGEST for rank in ranks):
        return "OTEL_FRAMEWORK_HANG_SECONDS sets no limit"
    return None if any(rank.runs_steps for rank in ranks) else "no step began"


DETECTOR = Detector(
    KIND,
    20,
    "No phase has begun or ended for `OTEL_FRAMEWORK_HANG_SECONDS`. See [Hangs](#hangs).",
    find,
    is_confirmed=at_once,
    looks_for="hangs",
    why_unchecked=why_unchecked,
)
