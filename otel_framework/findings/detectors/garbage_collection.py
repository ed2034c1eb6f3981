"""A job that spends much of its time in Python's garbage collector."""

from otel_framework import wording
from otel_framework.findings import sampled
from otel_framework.findings.culprit import Culprit, behind_most
from otel_framework.findings.finding import Detector, Finding, for_each_rank, too_short
from otel_framework.snapshot.process import Snapshot
from otel_framework.snapshot.resources import Usage
from otel_framework.snapshot.samples import COLLECTING, EXPLICIT_COLLECTION

KIND = "garbage_collection"
LEAST_SHARE, LEAST_SECONDS = 0.1, 1.0
LEAST_SAMPLES = 8  # in collections, to name the line that sets them off
ADVICE = (
    "Call gc.freeze() after set-up, so that collections skip the objects that stay. Make fewer lists, tuples and "
    "dictionaries in each step, or raise the limits with gc.set_threshold()."
)
EXPLICIT_ADVICE = "Remove that call of gc.collect(), or make it only every few hundred steps."


def find(rank: Snapshot) -> Finding | None:
    if (usage := _collecting(rank)) is None:
        return None
    share, lately = usage.gc_s / usage.seconds, " lately" * (usage is not rank.resources.usage)
    message = f"Python's garbage collector has{lately} taken {wording.share(share)} of the time"
    message += f" ({wording.duration(usage.gc_s / usage.steps)} a step)." if usage.steps else "."
    if (named := culprit(rank)) is not None:
        message += f" Most collections are set off in {sampled.name(named.line)}."
    if device := rank.asynchronous:
        message += wording.unconfirmed(device)
    evidence = {"share": share, "seconds": usage.gc_s, **(named.evidence if named else {})}
    advice = EXPLICIT_ADVICE if named and named.call == EXPLICIT_COLLECTION.function else ADVICE
    return Finding(KIND, message, advice, rank.rank, stack=named.stack if named else None, evidence=evidence)


def culprit(rank: Snapshot) -> Culprit | None:
    inside = [each for each in sampled.stacks(rank) if COLLECTING in each.frames] if _collecting(rank) else []
    return behind_most(inside) if sampled.total(inside) * sampled.samples(rank) >= LEAST_SAMPLES else None


def _collecting(rank: Snapshot) -> Usage | None:
    stretches = filter(None, (rank.resources.usage, rank.resources.recent))
    return next((each for each in stretches if each.gc_s >= max(LEAST_SECONDS, LEAST_SHARE * each.seconds)), None)


DETECTOR = Detector(
    KIND,
    46,
    f"Python's garbage collector took at least {LEAST_SHARE:.0%} of the time and {wording.duration(LEAST_SECONDS)}, "
    "over all steps or over the latest five minutes.",
    for_each_rank(find, severity=lambda rank: usage.gc_s if (usage := _collecting(rank)) else 0),
    looks_for="garbage collection",
    why_unchecked=too_short,
)
