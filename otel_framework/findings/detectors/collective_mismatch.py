"""Ranks that wait for each other in different collectives."""

from collections.abc import Sequence

from otel_framework import wording
from otel_framework.findings.finding import Detector, Finding
from otel_framework.findings.mismatch import Call, Mismatch, find_mismatch
from otel_framework.findings.stalls import stall_of
from otel_framework.names import COLLECTIVE
from otel_framework.snapshot.process import RUNNING, Snapshot

KIND = "collective_mismatch"
SIDES_NAMED = 4
UNEVEN = "uneven batches, where one rank's data runs out first (use drop_last=True, or DDP's join())"
CONDITIONAL = "a collective under `if rank == 0`, or under another test whose result differs between ranks"
SIZES_ADVICE = (
    "Every rank must pass the same shapes and dtypes. Pad the tensors, or check that all build the same model."
)


def find(ranks: Sequence[Snapshot]) -> list[Finding]:
    if (found := find_mismatch(ranks)) is None:
        return []
    group, first = found.group, found.sides[0][0]
    same_operation = len(found.sides) > 1 and len({side[0].operation for side in found.sides}) == 1
    title = "The ranks are in different collectives."
    if group is not None:
        trouble = "Not all ranks came to" if not found.sides[1:] else "The ranks disagree on"
        title = f"{trouble} collective {found.sequence:,} of process group {group.name} ({group.description})."
    lines = [title, *(_side(side, with_tensors=same_operation) for side in found.sides[:SIDES_NAMED])]
    if others := found.sides[SIDES_NAMED:]:
        lines.append(f"There are {wording.count(len(others), 'other kind')} of call.")
    lines += _absent(found)
    ran_out = any(rank.status != RUNNING and not rank.lost for rank in found.absent)
    causes = (UNEVEN, CONDITIONAL) if ran_out else (CONDITIONAL, UNEVEN)
    advice = "Every rank must make the same collectives in the same order. The usual causes are {}, and {}.".format(
        *causes
    )
    evidence = {
        "group": group.name if group else None,
        "sequence": found.sequence,
        "operation": first.operation,
        "ranks": wording.ranks(call.rank.rank for call in found.sides[0]),
        "other_operation": found.sides[1][0].operation if found.sides[1:] else None,
        "other_stack": found.sides[1][0].stack if found.sides[1:] else None,
        "absent": wording.ranks(rank.rank for rank in found.absent) if found.absent else None,
    }
    rank = first.rank if found.sides[1:] else found.absent[0]
    stall = stall_of(first.rank)
    step = stall.number if stall and stall.stage is None and rank is first.rank else None
    advice = SIZES_ADVICE if same_operation else advice
    return [Finding(KIND, " ".join(lines), advice, rank.rank, step, COLLECTIVE, first.stack, evidence)]


def _side(calls: list[Call], *, with_tensors: bool) -> str:
    tensors = f" on {calls[0].tensors}" if with_tensors else ""
    who = wording.ranks(call.rank.rank for call in calls).capitalize()
    return f"{who} called {calls[0].operation}{tensors}{wording.inside(calls[0].stack)}."


def _absent(found: Mismatch) -> list[str]:
    by_place: dict[str, list[int]] = {}
    for rank in found.absent:
        by_place.setdefault(_whereabouts(rank), []).append(rank.rank)
    return [f"{wording.ranks(ranks).capitalize()} never came{where}." for where, ranks in by_place.items()][
        :SIDES_NAMED
    ]


def _whereabouts(rank: Snapshot) -> str:
    if rank.ending is not None:
        return f", and ended after {wording.count(rank.totals.train.steps, 'step')}"
    for group in rank.process_groups:
        if pending := group.pending:
            where = f"process group {group.name} ({group.description}){wording.inside(pending.stack)}"
            return f", and called {pending.operation} in {where}"
    return f", and stopped{wording.inside(stall.stack)}" if (stall := stall_of(rank)) and stall.stack else ""


DETECTOR = Detector(
    KIND,
    5,
    "The ranks made different collective calls, or some never made one. "
    "See [Mismatched collectives](hangs.md#mismatched-collectives).",
    find,
    looks_for="mismatched collectives",
    why_unchecked=lambda ranks: None if ranks[1:] else "the job has no ranks to compare",
)
