"""A job that spends much of its time waiting for data."""

from collections.abc import Sequence

from otel_framework import wording
from otel_framework.findings.finding import Detector, Finding, for_each_rank, too_few_steps
from otel_framework.names import DATA
from otel_framework.snapshot.process import Snapshot

KIND = "input_bound"
LEAST_SHARE = 0.2
LEAST_STEPS = 10
LEAST_SECONDS = 0.001  # a shorter wait is the cost of any iterator
ADVICE = "Load in parallel (num_workers, num_parallel_calls), fetch ahead, or cache the preprocessed samples."


def find(rank: Snapshot) -> Finding | None:
    share, seconds = _wait(rank)
    if share < LEAST_SHARE or seconds < LEAST_SECONDS:
        return None
    train = rank.totals.train
    message = f"{wording.share(share)} of a usual step is spent waiting for data ({wording.duration(seconds)} a step)."
    if waits := [train.device_seconds(each) or 0 for each in train.phases if each.device and each.waits_for_data]:
        # The device passes a fetch in no time, unless it has run out of work.
        if sum(waits) / seconds * share < LEAST_SHARE:
            return None
        message += f" By its own clock, the device waits {wording.duration(sum(waits))} a step."
    elif device := rank.asynchronous:
        message += wording.unconfirmed(device)
    return Finding(KIND, message, ADVICE, rank.rank, phase=DATA)


def _wait(rank: Snapshot) -> tuple[float, float]:
    """The share of step time that is spent waiting for data, and the seconds a step."""
    train = rank.totals.train
    if train.duration is None or train.duration.count < LEAST_STEPS:
        return 0, 0
    waited = sum(seconds for phase, seconds in train.usual_phases() if phase.waits_for_data)
    step = (train.duration.total - train.duration.most) / (train.duration.count - 1)
    return (min(waited / step, 1), waited) if step > 0 else (0, 0)


def why_unchecked(ranks: Sequence[Snapshot]) -> str | None:
    seen = any(phase.waits_for_data for rank in ranks for phase in rank.totals.train.phases)
    return too_few_steps(ranks, LEAST_STEPS) or (None if seen else "no data loader was seen")


DETECTOR = Detector(
    KIND,
    60,
    f"Over {LEAST_STEPS} steps or more, not counting the worst, the `data` phase takes at least {LEAST_SHARE:.0%} of "
    f"step time and {wording.duration(LEAST_SECONDS)} a step. Where device time is known, the device must be idle for "
    "that share too.",
    for_each_rank(find, severity=lambda rank: _wait(rank)[0]),
    looks_for="waits for data",
    why_unchecked=why_unchecked,
)
