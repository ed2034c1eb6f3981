"""`runs`: a line for each run, and under it one for each of its attempts."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from otel_framework import wording
from otel_framework.analysis.listing import Attempt, ListedRun
from otel_framework.report import sentences

HEADINGS = ("run", "program", "started", "status", "steps", "verdict")
_STEPS = HEADINGS.index("steps")


def listing(runs: Sequence[ListedRun]) -> Iterator[str]:
    """Plain columns that are never cut or folded, so that a name can be copied and `grep` finds whole rows."""
    rows: list[Sequence[str]] = [HEADINGS]
    for run in runs:
        rows.append(_row(Path(run.folder).name, run, "".join(f"; {problem}" for problem in run.problems[:1])))
        for each in run.attempts if run.attempts[1:] else ():
            number = f" (attempt {each.attempt})" * any(other.attempt for other in run.attempts)
            rows.append(_row(f"  {Path(each.folder).name}{number}", each))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.rjust(widths[at]) if at == _STEPS else cell.ljust(widths[at]) for at, cell in enumerate(row))
        yield "  ".join(cells).rstrip()
    yield ""
    if several := next((run for run in runs if run.attempts[1:]), None):
        yield "A run's row is its latest attempt. An indented row is an attempt or job, named by one process."
        yield sentences.printable(
            f"To see that process: {sentences.command('summary', Path(several.attempts[0].folder))}"
        )
    yield sentences.printable(f"Next: {sentences.command('summary', Path(runs[0].folder))}")


def _row(name: str, of: ListedRun | Attempt, more: str = "") -> list[str]:
    started, steps = wording.moment(of.started) if of.started else "-", "-" if of.steps is None else f"{of.steps:,}"
    cells = name, of.program or "-", started, of.status, steps, of.verdict + more
    return [sentences.printable(cell).replace("\n", " ") for cell in cells]
