"""What a slow rank does that a typical one does not."""

from collections import defaultdict

from msgspec.structs import replace

from otel_framework import wording
from otel_framework.findings import sampled
from otel_framework.findings.culprit import behind_most
from otel_framework.findings.finding import Finding
from otel_framework.snapshot.process import Snapshot
from otel_framework.snapshot.samples import Frame

LEAST_PART = 0.5  # of the time by which it is behind
LARGER_BATCHES = 1.1
GC_ADVICE = "Call gc.freeze() after set-up. Or call gc.disable(), and gc.collect() at the same steps on every rank."
BATCH_ADVICE = "Give every rank batches of the same size."


def explained(finding: Finding, slow: Snapshot, typical: Snapshot, behind: float) -> Finding:
    """The finding, with the cause where one accounts for much of the `behind` seconds a step."""

    def with_cause(sentence: str, advice: str | None, stack: str | None, **evidence: str | float | None) -> Finding:
        message = f"{finding.message} {sentence}"
        return replace(
            finding, message=message, advice=advice, stack=stack, evidence={**(finding.evidence or {}), **evidence}
        )

    own, others = map(_collecting, (slow, typical))
    if own - others >= LEAST_PART * behind:
        times = f"{wording.duration(own)} a step, and the others' for {wording.duration(others)}"
        return with_cause(f"Its garbage collector pauses it for {times}.", GC_ADVICE, None, cause="garbage_collection")
    own, others = map(_batch, (slow, typical))
    if others and own >= LARGER_BATCHES * others:
        sizes = f"{wording.number(own)} samples a step, where the others have {wording.number(others)}"
        return with_cause(f"Its batches are larger: {sizes}.", BATCH_ADVICE, None, cause="larger_batches")
    extra = _extra_time(slow, typical, finding.phase)
    culprit = behind_most(extra) if min(map(sampled.samples, (slow, typical))) >= sampled.LEAST_SAMPLES else None
    if culprit is None or culprit.share * sampled.seconds_a_step(slow) < LEAST_PART * behind:
        return finding
    more = wording.duration(min(behind, culprit.share * sampled.seconds_a_step(slow)))
    shared = any(culprit.line in each.own for each in sampled.stacks(typical))
    sentence = f"It spends about {more} a step {'more ' * shared}in {culprit.name}"
    sentence += "." if shared else ", where a typical rank was never seen."
    return with_cause(sentence, finding.advice, culprit.stack, cause="code", **culprit.evidence)


def _collecting(rank: Snapshot) -> float:
    return usage.gc_s / usage.steps if (usage := rank.resources.usage) and usage.steps else 0


def _batch(rank: Snapshot) -> float:
    return (rank.totals.train.samples or 0) / rank.totals.train.steps


def _extra_time(slow: Snapshot, typical: Snapshot, phase: str | None) -> list[sampled.Stack]:
    """The slow rank's stacks in that phase, less the time that the typical rank spends on the same lines."""
    scale = sampled.seconds_a_step(typical) / (sampled.seconds_a_step(slow) or 1)
    theirs: dict[tuple[Frame, ...], float] = defaultdict(float)
    for each in sampled.stacks(typical):
        theirs[each.own] += each.share * scale * (each.phase == phase)
    found = []
    for lines, some in sampled.grouped((s for s in sampled.stacks(slow) if s.phase == phase), lambda s: s.own).items():
        if (part := 1 - theirs[lines] / sampled.total(some)) > 0:
            found += [each._replace(share=each.share * part) for each in some]
    return found
