"""Data-parallel ranks that train on the same batches, and a sampler that never changes its order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from otel_framework import wording
from otel_framework.findings.finding import Detector, Finding, at_once
from otel_framework.findings.replicas import by_step, replica_groups
from otel_framework.findings.suspicions import from_signs, why_not_inspected
from otel_framework.snapshot.learning import Suspicion
from otel_framework.snapshot.process import Snapshot

KIND = "repeated_data"
LEAST_BATCHES = 4  # that differ from each other; one batch that is used again and again is on purpose


def _same_order(signs: Suspicion) -> tuple[str, str]:
    message = (
        f"{signs.subject} shuffles, but gives the same order in each epoch, as first seen in step {signs.first_step:,}."
    )
    return message, "Call sampler.set_epoch(epoch) before each epoch."


def _same_batches(ranks: Sequence[Snapshot]) -> Iterator[Finding]:
    for group in replica_groups(ranks):
        checksums, alike = by_step(group, lambda replica: replica.batches), defaultdict(list)
        for index, (rank, _) in enumerate(group):
            alike[tuple(each[index] for each in checksums.values())].append(rank.rank)
        for batches, numbers in alike.items():
            if numbers[1:] and len(set(batches)) >= LEAST_BATCHES:
                who, first = wording.ranks(numbers), min(checksums)
                message = (
                    f"{who.capitalize()} train on the same batches: their inputs were equal in all "
                    f"{len(batches)} steps that were compared, from step {first:,}."
                )
                advice = "Give the loader a DistributedSampler, or seed each rank's data with its rank."
                yield Finding(KIND, message, advice, numbers[0], first, evidence={"ranks": who})


def find(ranks: Sequence[Snapshot]) -> list[Finding]:
    return [*_same_batches(ranks), *from_signs(KIND, 1, _same_order)(ranks)]


DETECTOR = Detector(
    KIND,
    28,
    "Data-parallel ranks had the same first batches, or a `DistributedSampler` that shuffles repeated its order.",
    find,
    is_confirmed=at_once,
    why_unchecked=why_not_inspected,
)
