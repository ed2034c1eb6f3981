"""A function that is compiled again and again."""

from collections.abc import Sequence

from otel_framework import wording
from otel_framework.findings.detectors import debug_mode
from otel_framework.findings.finding import Detector, Finding, for_each_rank, too_few_steps
from otel_framework.names import COMPILE
from otel_framework.snapshot.instrumentation import RecompileCause
from otel_framework.snapshot.process import Snapshot
from otel_framework.snapshot.totals import Distribution

KIND = "recompiling"
LEAST_STEPS = 3  # fewer are warm-up: the optimizer's state appears, or an epoch ends with a short batch
LEAST_SHARE = 0.01
MOST_OF_THE_TIME = 0.5  # then any number of steps is too many
MADE_ANEW = "made_anew"
ADVICE = "Pad batches to a few fixed shapes, pass changing numbers as tensors, and make the function only once."
ADVICE_BY_CAUSE = {
    "shape": "Pad batches to a few fixed shapes, or mark the dimension that varies as dynamic.",
    "number": "Pass that number as a tensor. As a Python number, each new value needs a compilation of its own.",
    "object": "Pass the same object in each call, or pass what varies in it as tensors.",
    MADE_ANEW: "Make the compiled function once, outside the loop, and pass what varies as arguments.",
}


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
    evidence: dict[str, str | float] = {"function": name, "share": spent / total}
    if (cause := _cause(rank, name)) is None:
        if debug_mode.find([rank]):  # without jit, each operation is compiled for each shape that it meets
            return None
        return Finding(KIND, message, ADVICE, rank.rank, phase=COMPILE, evidence=evidence)
    evidence |= {"cause": cause.kind, "changed": cause.subject, "before": cause.before, "after": cause.after}
    advice = ADVICE_BY_CAUSE.get(cause.kind, ADVICE)
    return Finding(KIND, f"{message} {_described(cause)}", advice, rank.rank, None, COMPILE, cause.stack, evidence)


def _cause(rank: Snapshot, function: str) -> RecompileCause | None:
    return next(
        (each for framework in rank.frameworks for each in framework.recompiles if each.function == function), None
    )


def _described(cause: RecompileCause) -> str:
    where = wording.inside(cause.stack)
    if cause.kind == MADE_ANEW:
        return f"The function was made anew{f', {cause.subject}' * bool(cause.subject)}{where}."
    if cause.kind == "guard":
        return f"This guard failed{where}: {cause.subject}"
    if cause.kind == "number":
        kind = "int" if cause.after.lstrip("-").isdigit() else "float"
        return f"The argument `{cause.subject}`, a Python {kind}, changed ({cause.before}, then {cause.after}){where}."
    change = f"{cause.before}, then {cause.after}" if cause.before != cause.after else f"{cause.after} that differs"
    return f"The argument `{cause.subject}` changed ({change}){where}."


def _recompiles(rank: Snapshot) -> list[tuple[str, Distribution]]:
    """The functions that were compiled again and again, the slowest first."""
    found = [pair for kind in (rank.totals.train, rank.totals.eval) for pair in kind.recompiles.items()]
    if sum(spent.total for _, spent in found) <= MOST_OF_THE_TIME * rank.totals.seconds_in_steps:
        found = [(name, spent) for name, spent in found if spent.count >= LEAST_STEPS - _is_made_anew(rank, name)]
    return sorted(found, key=lambda pair: -pair[1].total)


def _is_made_anew(rank: Snapshot, function: str) -> bool:
    """That is never warm-up, but once may be a second model."""
    return (cause := _cause(rank, function)) is not None and cause.kind == MADE_ANEW and cause.times > 1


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
    "of the time in steps. Fewer are enough if the function was made anew twice, or if recompiling took most of the "
    "time. The finding says [what changed](#causes-of-recompiling).",
    for_each_rank(find, severity=_seconds),
    is_confirmed=_goes_on,
    looks_for="repeated compiling",
    why_unchecked=why_unchecked,
)
