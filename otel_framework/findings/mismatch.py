"""Compares the collectives that the ranks have issued, to find where they parted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_framework.findings.stalls import stall_of, stalled_ranks
from otel_framework.findings.stopped_ranks import Cause, cause_of
from otel_framework.names import COLLECTIVE
from otel_framework.snapshot.collectives import IssuedCollective, ProcessGroup
from otel_framework.snapshot.process import EXITED, FAILED, FINISHED, Snapshot

_IN_PAIRS = ("send", "recv", "wait")


class Call(NamedTuple):
    rank: Snapshot
    operation: str
    tensors: str | None
    stack: str | None


class Mismatch(NamedTuple):
    group: ProcessGroup | None  # None where the framework keeps no record
    sequence: int | None
    sides: list[list[Call]]  # the ranks that made the same call, the fewest first
    absent: list[Snapshot]  # members that never came


def find_mismatch(ranks: Sequence[Snapshot]) -> Mismatch | None:
    """Only in a job that hangs or has failed: in a healthy one, ranks are at different collectives all the time."""
    if not ranks[1:] or not (stalled_ranks(ranks) or any(rank.status == FAILED for rank in ranks)):
        return None
    groups: dict[str, dict[int, ProcessGroup]] = defaultdict(dict)
    for rank in ranks:
        for group in rank.process_groups:
            groups[group.name][rank.rank] = group
    if not groups:
        return _by_phase(ranks)
    found = [each for by_rank in groups.values() for each in _in_group(by_rank, ranks)]
    return max(found, key=lambda each: len(each.sides) > 1, default=None)


def _in_group(groups: dict[int, ProcessGroup], ranks: Sequence[Snapshot]) -> Iterator[Mismatch]:
    group = next(iter(groups.values()))
    numbers = set(group.ranks or ())
    members = [rank for rank in ranks if not numbers or rank.rank in numbers]
    issued: dict[int, list[Call]] = defaultdict(list)
    unanswered = []
    for rank in members:
        own = groups.get(rank.rank)
        for each in own.collectives if own else ():
            issued[each.sequence].append(_call(rank, each))
        if own and (waited := own.pending or (own.collectives[-1] if _lost_a_peer(rank) else None)):
            unanswered.append(waited.sequence)
    for sequence in sorted(issued) if unanswered else ():
        sides = _sides(issued[sequence])
        if sequence > min(unanswered):
            return
        absent = [rank for rank in members if _never_came(rank, groups.get(rank.rank), sequence)]
        if sides[1:] or (sequence == min(unanswered) and absent and all(map(_has_moved_on, absent))):
            yield Mismatch(group, sequence, sides, absent)
            return


def _call(rank: Snapshot, issued: IssuedCollective) -> Call:
    """A collective that autograd's own thread has issued has no Python stack."""
    stall = None if issued.done else stall_of(rank)
    return Call(rank, issued.operation, issued.tensors, issued.stack or (stall.stack if stall else None))


def _sides(calls: list[Call]) -> list[list[Call]]:
    sides: dict[tuple[str, str | None], list[Call]] = defaultdict(list)
    for call in calls:
        sides[call.operation, call.tensors].append(call)
    # Of two sides that are as large, the one with the rarer operation is the likelier to be the stray.
    return sorted(sides.values(), key=lambda side: (len(side), side[0].operation == "all_reduce"))


def _lost_a_peer(rank: Snapshot) -> bool:
    return rank.status == FAILED and cause_of(rank) is Cause.LOST_A_PEER


def _never_came(rank: Snapshot, group: ProcessGroup | None, sequence: int) -> bool:
    return group is None or group.collectives[-1].sequence < sequence


def _has_moved_on(rank: Snapshot) -> bool:
    """A rank that is stuck in its own code, or has died, is the cause in its own right."""
    return rank.status in (FINISHED, EXITED) or any(group.pending for group in rank.process_groups)


def _by_phase(ranks: Sequence[Snapshot]) -> Mismatch | None:
    stalled = stalled_ranks(ranks)
    calls = [
        Call(rank, stall.operation, None, stall.stack)
        for stall, rank in stalled
        if stall.phase == COLLECTIVE and stall.operation and stall.operation not in _IN_PAIRS
    ]
    sides = _sides(calls)
    return Mismatch(None, None, sides, []) if sides[1:] and len(calls) == ranks[0].world_size else None
