"""A rank that died, and which rank began it."""

from collections.abc import Sequence

from otel_framework import wording
from otel_framework.findings.detectors import hang
from otel_framework.findings.finding import Detector, Finding, at_once, subject
from otel_framework.findings.stopped_ranks import SNAPSHOT_LAG_SECONDS, Cause, cause_of, stopped_ranks
from otel_framework.names import TRAIN
from otel_framework.snapshot.memory import Memory
from otel_framework.snapshot.process import LOST, PROGRAM, Snapshot

KIND = "crash"
OUT_OF_MEMORY_ADVICE = "Use smaller batches with accumulation, activation checkpointing or a narrower dtype."
VANISHED_ADVICE = "If nobody stopped the job, look for the out-of-memory killer (dmesg), a time limit or a pre-emption."


def find(ranks: Sequence[Snapshot]) -> list[Finding]:
    if not (stopped := stopped_ranks(ranks)):
        return []
    first, *others = stopped
    # Where a hung job was killed or timed out, the hang is the finding.
    is_hang = hang.KIND not in first.ignored and hang.stall_of(first) and hang.find(ranks)
    if is_hang and cause_of(first) is not Cause.OWN_ERROR:
        return []
    crashes = [_crash(first, others), *(_crash(rank, []) for rank in others if cause_of(rank) is Cause.OWN_ERROR)]
    return list(filter(None, crashes))


def _crash(rank: Snapshot, others: list[Snapshot]) -> Finding | None:
    kind, number, phase = TRAIN, None, None
    if at := rank.position:
        kind, number, phase = at.kind, at.number, None if rank.ending else at.phase
    elif rank.totals.train.steps and not rank.ending:
        number = rank.totals.train.steps - 1
    during = "" if number is None else f" in {kind} step {number}"
    who, advice, stack, evidence = subject(rank), None, None, None
    error = rank.ending and rank.ending.exception
    if rank.ending is None:
        evidence = {"status": LOST, "resident": rank.memory.host.resident}
        message, advice = f"{who} vanished{during}{_holding(rank.memory)}.", VANISHED_ADVICE
        soon = {each.rank for each in others if not each.ending and each.updated - rank.updated < SNAPSHOT_LAG_SECONDS}
        if soon:
            message += f" So did {wording.ranks(soon)}, too soon after to tell which was first."
            others = [each for each in others if each.rank not in soon]
    elif error:
        message, stack = f"{who} died{during} of {error}", error.stack
        advice = OUT_OF_MEMORY_ADVICE if error.out_of_memory else None
    elif rank.world_size > 1 or rank.started_as != PROGRAM:
        message = f"{who} exited with status {rank.ending.exit_code}{during}."
    else:
        return None
    if others:
        message += f"\nAlso stopped: {wording.ranks(each.rank for each in others)}."
        raised = [(each.rank, each.ending.exception) for each in others if each.ending and each.ending.exception]
        if raised and not error:
            message += f" Rank {raised[0][0]} raised {raised[0][1]!s:.200}"
    return Finding(KIND, message, advice, rank.rank, number, phase, stack, evidence)


def _holding(memory: Memory) -> str:
    host, held = memory.host, [f"{wording.size(each.allocated)} on {each.device}" for each in memory.allocators]
    if host.resident:
        limit = f" of the {wording.size(host.limit)} available" if host.limit else ""
        held.append(f"{wording.size(host.resident + (host.workers or 0))}{limit} on the host")
    return f", holding {' and '.join(held)}" if held else ""


DETECTOR = Detector(
    KIND,
    10,
    "An exception ended a rank, or the rank vanished. See [Crashes](#crashes).",
    find,
    is_confirmed=at_once,
    looks_for="crashes",
    why_unchecked=lambda ranks: "a profile does not say how its job ended" if ranks[0].imported else None,
)
