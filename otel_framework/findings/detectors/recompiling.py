"""A function that is compiled again and again."""

from collections.abc import Sequence

from otel_framework import wording
from otel_framework.findings.finding import Detector, Finding, for_each_rank, too_few_steps
from otel_framework.names import COMPILE
from otel_framework.snapshot.process import Snapshot
from otel_framework.snapshot.totals import Distribution

KIND = "recompiling"
LEAST_STEPS = 3  # fewer are warm-up: the optimizer's state appears, or an epoch ends with a short batch
LEAST_SHARE = 0.01
ADVICE = "Pad batches to a few fixed shapes, pass changing numbers as tensors, and make the function only once."


def find(rank: Snapshot) -> Finding | None:
    found, spent, total = _recompiles(rank), _seconds(rank), rank.totals.seconds_in_steps
    if not found or not total or spent < LEAST_SHARE * total:
        return None
    name, worst = found[0]
    others = f", and so {'were' if found[2:] else 'was'} {wording.count(len(found) - 1, 'other function')}"
    message = (
        f"{name} was compiled again in {wording.count(worst.count, 'step')}{others if found[1:] else ''}. "
        f"That took {wording.duration(spent)}, which is {wording.share(spent / total)} of the time in steps."
    )
    return Finding(KIND, message, ADVICE, rank.rank, phase=COMPILE)


def _recompiles(rank: Snapshot) -> list[tuple[str, Distribution]]:
    """The functions that were compiled again and again, the slowest first."""
    kinds = rank.totals.train, rank.totals.eval
    found = [(name, spent) for kind in kinds for name, spent in kind.recompiles.items() if spent.count >= LEAST_STEPS]
    return sorted(found, key=lambda pair: -pair[1].total)


def _seconds(rank: Snapshot) -> float:
    return sum(spent.total for _, spent in _recompiles(rank))


def _goes_on(first_seen: Snapshot, now: Snapshot) -> bool:
    """Early in a run, a few compilations are a large share of the time, and may be the last."""
    return _seconds(now) > _seconds(first_seen)


def why_unchecked(ranks: Sequence[Snapshot]) -> str | None:
    hooks = (hook for rank in ranks for framework in rank.frameworks for hook in framework.hooks)
    watched = any(hook.purpose == COMPILE and hook.state != "skipped" for hook in hooks)
    seen = any(rank.totals.train.phase(COMPILE) for rank in ranks)
    return too_few_steps(ranks, LEAST_STEPS + 1) or (None if watched or seen else "no compiler was hooked")


DETECTOR = Detector(
    KIND,
    50,
    f"One function was compiled again in {LEAST_STEPS} or more later steps, and that took at least {LEAST_SHARE:.0%} "
    "of the time in steps.",
    for_each_rank(find, severity=_seconds),
    is_confirmed=_goes_on,
    looks_for="repeated compiling",
    why_unchecked=why_unchecked,
)
