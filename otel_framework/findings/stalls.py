"""Which ranks stand still, and which of them only wait for others."""

from collections.abc import Sequence

from otel_framework.findings.stopped_ranks import SNAPSHOT_LAG_SECONDS
from otel_framework.names import COLLECTIVE, COMPUTE, OTHER, RENDEZVOUS, STARTUP, TRAIN
from otel_framework.position import Position
from otel_framework.snapshot.process import RUNNING, Snapshot
from otel_framework.snapshot.stage import Stage
from otel_framework.snapshot.steps import Stall


def is_frozen(rank: Snapshot) -> bool:
    """A process that is stopped, or whose native code holds the GIL, cannot report its own hang. It falls silent."""
    return rank.hang_seconds is not None and _silent_seconds(rank) > rank.hang_seconds + SNAPSHOT_LAG_SECONDS


def _silent_seconds(rank: Snapshot) -> float:
    return rank.silent_s if rank.status == RUNNING else rank.freeze.seconds if rank.freeze else 0


def stall_of(rank: Snapshot) -> Stall | None:
    """The step of a frozen rank is only the last that was seen."""
    if not is_frozen(rank):
        return rank.stall
    at = rank.position or Position(TRAIN, max(0, rank.totals.train.steps - 1), OTHER)
    stack = rank.freeze.stack if rank.freeze else None
    if rank.stage is Stage.STARTING and rank.position is None:
        return Stall(True, _silent_seconds(rank), TRAIN, 0, STARTUP, stack, Stage.STARTING)
    return Stall(True, _silent_seconds(rank), at.kind, at.number, OTHER, stack)


def waits_for_ranks(stall: Stall, rank: Snapshot) -> bool:
    """NCCL's collectives only queue work. The rank then blocks at its next wait for the device, in any phase."""
    return stall.phase in (COLLECTIVE, RENDEZVOUS) or any(group.pending for group in rank.process_groups)


def stalled_ranks(ranks: Sequence[Snapshot]) -> list[tuple[Stall, Snapshot]]:
    """None unless the job hangs. Ranks may wait long for one that is busy, as when it evaluates alone."""
    stalled = [(stall, rank) for rank in ranks if (stall := stall_of(rank))]
    waiting = {rank.rank for stall, rank in stalled if waits_for_ranks(stall, rank) or stall.phase == COMPUTE}
    works = any(rank.status == RUNNING and rank.rank not in waiting for rank in ranks)
    if any(stall.activity for stall, _ in stalled):  # outside the loop, ranks also wait by polling for a file
        waiting |= {rank.rank for stall, rank in stalled if stall.stage is not None}
    hung = {rank.rank for stall, rank in stalled if stall.hung}
    return [] if not hung or (works and hung <= waiting) else [pair for pair in stalled if not pair[0].activity]
