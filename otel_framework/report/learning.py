"""A job's signals in words, and as curves of characters."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from otel_framework import names, wording
from otel_framework.analysis.learning import LearningSummary, Signal

TITLES = {
    names.LOSS.name: "loss",
    names.LEARNING_RATE.name: "learning rate",
    names.GRADIENT_NORM.name: "gradient norm",
    names.LOSS_SCALE.name: "loss scale",
}
WIDTH = 32
BLOCKS, ASCII_BLOCKS = "▁▂▃▄▅▆▇█", "_.-=+*#@"


def title(signal: Signal) -> str:
    return TITLES[signal.name] + (f" of {signal.optimizer}" if signal.optimizer else "")


def figure(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:,.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def change(signal: Signal) -> str:
    is_constant = signal.first == signal.last and len({value for _, value in signal.points}) <= 1
    return figure(signal.last) if is_constant else f"{figure(signal.first)} to {figure(signal.last)}"


def sparklines(signals: Sequence[Signal], *, ascii_only: bool) -> list[str]:
    """They share both axes. A curve that stops early, or stops being finite, is shorter."""
    if not (steps := [step for signal in signals for step, _ in signal.points]):
        return [""] * len(signals)
    first, length = min(steps), max(*steps, *(signal.last_step for signal in signals)) - min(steps) + 1
    width = int(min(WIDTH, length))
    rows = [_columns(signal.points, [first + length * at / width for at in range(width + 1)]) for signal in signals]
    low, high = min(value for row in rows for value in row), max(value for row in rows for value in row)
    blocks = ASCII_BLOCKS if ascii_only else BLOCKS
    levels = ((round(7 * (value - low) / (high - low)) if high > low else 3 for value in row) for row in rows)
    return ["".join(blocks[level] for level in row) for row in levels]


def _columns(points: Sequence[tuple[float, float]], edges: list[float]) -> list[float]:
    ordered = sorted(points)
    places = pairwise(bisect_left(ordered, (edge,)) for edge in edges)
    parts = (ordered[start : max(end, start + 1)] for start, end in places)
    return [fmean(value for _, value in part) for part in parts if part]


def remarks(learning: LearningSummary) -> list[str]:
    lines = []
    if learning.tokens:
        rate = f", {wording.number(learning.tokens_per_second)} tokens/s" if learning.tokens_per_second else ""
        lines.append(f"{wording.count(learning.tokens, 'token')}{rate} in the whole job")
    if learning.flops_utilization is not None:
        lines.append(f"an estimated {wording.share(learning.flops_utilization)} of the device's peak FLOP/s")
    if learning.skipped_updates:
        lines.append(f"{wording.count(learning.skipped_updates, 'update')} skipped by the loss scaler")
    return lines
