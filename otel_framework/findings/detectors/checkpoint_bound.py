"""A job that spends much of its time saving checkpoints."""

from otel_framework import wording
from otel_framework.findings.finding import Detector, Finding, for_each_rank, too_few_steps
from otel_framework.names import CHECKPOINT
from otel_framework.snapshot.process import Snapshot

KIND = "checkpoint_bound"
LEAST_SHARE, LEAST_SECONDS, LEAST_SAVES = 0.15, 1.0, 3
WANTED_SHARE = 0.05


def find(rank: Snapshot) -> Finding | None:
    saves, seconds, worst = _saving(rank)
    total, steps = rank.totals.seconds_in_steps, rank.totals.train.steps
    if saves < LEAST_SAVES or not steps or seconds - worst < max(LEAST_SECONDS, LEAST_SHARE * (total - worst)):
        return None
    every, each = max(1, round(steps / saves)), seconds / saves
    message = (
        f"{wording.share(seconds / total)} of the time in steps is spent saving checkpoints. One is saved "
        f"{'in every step' if every == 1 else f'every {every:,} steps'}, and takes {wording.duration(each)}."
    )
    if device := rank.asynchronous:
        message += wording.unconfirmed(device)
    advice = "Save less often, to a faster disk, or in the background."
    if total > seconds:
        spacing = wording.about(each * (1 / WANTED_SHARE - 1) * steps / (total - seconds)) or 1
        advice += f" Saving every {wording.count(spacing, 'step')} would take {WANTED_SHARE:.0%} of the time."
    evidence = {"share": seconds / total, "every_steps": every, "seconds_each": each, "saves": saves}
    return Finding(KIND, message, advice, rank.rank, phase=CHECKPOINT, evidence=evidence)


def _saving(rank: Snapshot) -> tuple[int, float, float]:
    """In how many steps it saved, for how long, and the longest of those."""
    times = [phase.host for kind in (rank.totals.train, rank.totals.eval) if (phase := kind.phase(CHECKPOINT))]
    return sum(t.count for t in times), sum(t.total for t in times), max((t.most for t in times), default=0)


DETECTOR = Detector(
    KIND,
    62,
    f"{LEAST_SAVES} or more steps saved a checkpoint. Without the slowest, saving took at least {LEAST_SHARE:.0%} of "
    f"the time in steps and {wording.duration(LEAST_SECONDS)}.",
    for_each_rank(find, severity=lambda rank: _saving(rank)[1]),
    looks_for="frequent checkpoints",
    why_unchecked=lambda ranks: too_few_steps(ranks, LEAST_SAVES),
)
