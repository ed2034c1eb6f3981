"""Turns the ranks' slow steps into findings: one for each stall, on the rank that caused it."""

from collections import defaultdict
from itertools import groupby

from otel_framework.analysis import wording
from otel_framework.analysis.finding import Finding
from otel_framework.analysis.stragglers import WAITS
from otel_framework.names import CHECKPOINT, COLLECTIVE, COMPILE, DATA, OTHER, TRAIN
from otel_framework.runs.layout import REGULAR, WARM_UP, SlowStep
from otel_framework.runs.reader import Process

MOST_FINDINGS = 32
ADVICE = {
    DATA: "Look at the storage, and at unusually large samples. More workers or a deeper prefetch can hide it.",
    CHECKPOINT: "Look at the storage. Save to a local disk, or in the background.",
    COLLECTIVE: "No rank was seen to be late, so look at the network, and at any rank that is missing here.",
}
USUAL_ADVICE = "Move blocking work, such as uploads and logging, to a background thread, or give it a time-out."

Seen = tuple[SlowStep, Process]


def find_slow_steps(ranks: list[Process]) -> list[Finding]:
    own_work = {
        (slow.kind, slow.number)
        for process in ranks
        for slow in [*process.state.slow_steps, *(one for cause in process.state.explained for one in cause["latest"])]
        if slow.phase not in WAITS
    } | {(TRAIN, number) for process in ranks for number in process.state.evaluated_after}
    by_step: dict[tuple[str, int], list[Seen]] = defaultdict(list)
    for process in ranks:
        for slow in process.state.slow_steps:
            # What one rank does after its update, the others wait for in their next step.
            caused = not own_work.isdisjoint([(slow.kind, slow.number), (slow.kind, slow.number - 1)])
            if not (caused and slow.phase in WAITS and ranks[1:]):
                by_step[slow.kind, slow.number].append((slow, process))
    steps = [by_step[key] for key in sorted(by_step)]

    def spell(pair: tuple[int, list[Seen]]) -> tuple[str, str, int]:
        slow, _ = _worst(pair[1])
        return slow.kind, slow.phase, slow.number - pair[0]

    found = [_finding([seen for _, seen in in_a_row], len(ranks)) for _, in_a_row in groupby(enumerate(steps), spell)]
    return sorted(found, key=lambda each: -(each.evidence or {})["excess_s"])[:MOST_FINDINGS]


def _worst(seen: list[Seen]) -> Seen:
    return max(seen, key=lambda pair: pair[0].excess_s)


def _finding(in_a_row: list[list[Seen]], ranks: int) -> Finding:
    each = [_worst(seen)[0] for seen in in_a_row]
    seen = next(seen for seen in in_a_row if 2 * _worst(seen)[0].excess_s >= max(slow.excess_s for slow in each))
    (slow, process), excess = _worst(seen), sum(slow.excess_s for slow in each)
    message = (
        f"{'Step' if slow.kind == TRAIN else 'Evaluation step'} {slow.number:,} took {wording.duration(slow.seconds)}, "
        f"{wording.number(slow.seconds / (slow.usual_s or slow.seconds))} times the usual "
        f"{wording.duration(slow.usual_s)}. The time went in {slow.phase}{wording.inside(slow.stack)}."
    )
    if each[1:]:
        message += f" Steps {each[0].number:,} to {each[-1].number:,} were all slow there."
    if seen[1:]:
        message += (
            f" It happened on {'every rank' if len(seen) == ranks else wording.ranks(p.state.rank for _, p in seen)}."
        )
    if process.asynchronous:
        message += f" The phase is unconfirmed: this is host time, which may be a wait for {process.asynchronous}."
    evidence = {"step_kind": slow.kind, "seconds": slow.seconds, "usual_s": slow.usual_s, "excess_s": excess}
    advice = ADVICE.get(slow.phase, USUAL_ADVICE)
    return Finding("slow_step", message, advice, process.state.rank, slow.number, slow.phase, slow.stack, evidence)


def explanations(ranks: list[Process]) -> list[str]:
    """For each cause, what the rank that it cost the most has seen."""
    causes = sorted((cause for process in ranks for cause in process.state.explained), key=lambda each: each["seconds"])
    lines = []
    for name, cause in {cause["cause"]: cause for cause in causes}.items():
        slow = cause["latest"][-1]
        if name == WARM_UP:  # nothing was usual yet
            step = min((times.quantile(0.5) for p in ranks if (times := p.totals.train.duration)), default=0)
            if max(each.seconds for each in cause["latest"]) < 3 * step:
                continue
        what = {CHECKPOINT: "checkpoints", COMPILE: "compiling"}.get(name, name)
        what += f" in {slow.phase}" * (name == REGULAR)
        what += wording.inside(cause["stack"]) * (name == REGULAR or slow.phase == OTHER)
        what += f", every {wording.count(cause['every'], 'step')}" if cause["every"] else ""
        lines.append(f"{what}: {wording.duration(cause['seconds'])} in {wording.count(cause['steps'], 'step')}")
    return lines
