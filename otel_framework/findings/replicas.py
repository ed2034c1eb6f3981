"""The ranks that hold copies of one model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from otel_framework.snapshot.learning import Replica
from otel_framework.snapshot.process import Snapshot

T = TypeVar("T")
Group = list[tuple[Snapshot, Replica]]


def replica_groups(ranks: Sequence[Snapshot]) -> list[Group]:
    groups: dict[str, Group] = defaultdict(list)
    for rank in ranks:
        if (replica := rank.learning.replica) is not None:
            groups[replica.group].append((rank, replica))
    return [group for group in groups.values() if group[1:]]


def by_step(group: Group, pick: Callable[[Replica], Iterable[tuple[int, T]]]) -> dict[int, list[T]]:
    """Each rank's checksum, for the steps in which all of them took one."""
    taken = [dict(pick(replica)) for _, replica in group]
    return {step: [each[step] for each in taken] for step in taken[0] if all(step in each for each in taken)}
