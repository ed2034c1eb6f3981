"""Which of the ranks that stopped is the likeliest to have brought down the others."""

import re
from collections.abc import Sequence
from enum import IntEnum

from otel_framework.snapshot.death import TERMINATED
from otel_framework.snapshot.process import FAILED, LOST, Snapshot

SNAPSHOT_LAG_SECONDS = 2  # by which a killed process's last snapshot precedes its death
_LOST_A_PEER = re.compile(
    r"^Dist(Backend|Network|Store)Error|^RuntimeError: .*(gloo/|NCCL (error|comm)|by peer)|[Cc]oordination service"
)


class Cause(IntEnum):
    """Why a rank stopped, the likeliest to be the first cause first."""

    OWN_ERROR = 0
    VANISHED = 1
    TERMINATED = 2  # which is also how a launcher ends the other ranks
    LOST_A_PEER = 3


def cause_of(rank: Snapshot) -> Cause:
    if rank.ending is None:
        return Cause.TERMINATED if rank.death and rank.death.cause == TERMINATED else Cause.VANISHED
    lost_a_peer = rank.ending.exception and _LOST_A_PEER.search(str(rank.ending.exception))
    return Cause.LOST_A_PEER if lost_a_peer else Cause.OWN_ERROR


def has_a_time_of_death(rank: Snapshot) -> bool:
    return rank.ending is not None or (rank.death is not None and rank.death.time is not None)


def stopped_ranks(ranks: Sequence[Snapshot]) -> list[Snapshot]:
    """The ranks that failed or vanished, the likeliest cause first.

    One failure brings down the rest, by errors of their own or by the launcher's SIGTERM, in less time than the nodes'
    clocks differ by. So how a rank ended counts for more than when.
    """

    def order(rank: Snapshot) -> tuple[Cause, float]:
        return cause_of(rank), rank.last_seen + SNAPSHOT_LAG_SECONDS * (not has_a_time_of_death(rank))

    return sorted((rank for rank in ranks if rank.status in (FAILED, LOST)), key=order)
