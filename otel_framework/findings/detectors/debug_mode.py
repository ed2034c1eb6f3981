"""A debugging mode that was left on."""

from collections.abc import Sequence

from otel_framework import wording
from otel_framework.findings.finding import Detector, Finding, too_short
from otel_framework.snapshot.instrumentation import DebugModeSeen
from otel_framework.snapshot.process import Snapshot

KIND = "debug_mode"
LEAST_SHARE, LEAST_READINGS = 0.5, 2


def find(ranks: Sequence[Snapshot]) -> list[Finding]:
    return [
        _finding(rank, mode)
        for rank in ranks
        for framework in rank.frameworks
        for mode in framework.debug_modes
        if mode.share >= LEAST_SHARE and mode.readings >= LEAST_READINGS
    ]


def _finding(rank: Snapshot, mode: DebugModeSeen) -> Finding:
    message = f"{mode.name} is on for {wording.share(mode.share)} of the time in steps, and slows them."
    return Finding(KIND, message, mode.advice, rank.rank, evidence={"mode": mode.name, "share": mode.share})


DETECTOR = Detector(
    KIND,
    35,
    f"One of [the debugging modes](#debugging-modes) was on in at least {LEAST_SHARE:.0%} of the readings.",
    find,
    looks_for="debugging modes",
    why_unchecked=too_short,
)
