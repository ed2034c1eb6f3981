"""`compare`, drawn with rich."""

from itertools import groupby

from rich.console import Console
from rich.table import Column, Table

from otel_framework import wording
from otel_framework.analysis.comparison import API, FUNCTION, MEMORY, PHASE, STEP, Change, Comparison
from otel_framework.report import learning
from otel_framework.report.terminal import plain

TITLES = {
    STEP: "Step time",
    PHASE: "Phases of a usual step",
    FUNCTION: "Functions that changed, per step",
    API: "APIs, per step",
    MEMORY: "Memory",
}
ROWS_SHOWN = 10
NOTABLE_PERCENT = 5


def show_changes(comparison: Comparison) -> None:
    console = Console(highlight=False)
    console.print(plain(f"A: {comparison.a}\nB: {comparison.b}"))
    figures = (Column(heading, justify="right", no_wrap=True) for heading in ("A", "B", "change", ""))
    table = Table(Column(overflow="fold"), *figures, box=None, header_style="dim", padding=(0, 2, 0, 0))
    for section, changes in groupby(comparison.changes, lambda change: change.section):
        table.add_row(plain(TITLES[section], "bold"))
        for change in list(changes)[:ROWS_SHOWN]:
            notable = abs(change.percent or 0) >= NOTABLE_PERCENT or section == FUNCTION
            style = ("red" if (change.b or 0) > (change.a or 0) else "green") if notable else ""
            table.add_row(plain(f"  {change.name}"), *formatted(change), style=style)
    console.print(table)
    _show_signals(console, comparison)
    for line in comparison.new_findings:
        console.print(plain("New in B: ", "bold red") + plain(line))
    for line in comparison.notes:
        console.print(plain(line, "dim"))


def _show_signals(console: Console, comparison: Comparison) -> None:
    table = Table(Column(overflow="fold"), "", "", "", box=None, show_header=False, padding=(0, 0, 0, 2))
    for pair in comparison.signals:
        known = {run: signal for run, signal in (("A", pair.a), ("B", pair.b)) if signal}
        curves = learning.sparklines(list(known.values()), ascii_only=console.options.ascii_only)
        for (run, signal), curve in zip(known.items(), curves, strict=True):
            table.add_row(plain(learning.title(signal)), run, plain(learning.change(signal)), plain(curve, "blue"))
    if comparison.signals:
        console.print(plain("Learning: ", "bold") + plain("each pair of curves has the same axes"))
        console.print(table)


def formatted(change: Change) -> list[str]:
    """A, B, the difference and its percentage."""
    show = wording.size if change.section == MEMORY else wording.duration
    a, b = ("-" if value is None else show(value) for value in (change.a, change.b))
    if change.a is None or change.b is None:
        return [a, b, "", ""]
    difference = f"{'-' if change.b < change.a else '+'}{show(abs(change.b - change.a))}"
    return [a, b, difference, "" if change.percent is None else f"{change.percent:+,.0f}%"]
