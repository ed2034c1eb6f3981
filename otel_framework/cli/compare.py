import math

import click

from otel_framework.analysis import comparison
from otel_framework.cli.runs import damage_errors, open_run
from otel_framework.report.sentences import printable
from otel_framework.snapshot.codec import to_json
from otel_framework.snapshot.process import EXITED, FINISHED


def _percent(text: str) -> float:
    try:
        if 0 <= (number := float(text.strip().removesuffix("%"))) < math.inf:
            return number
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not a percentage, such as 10%")


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "--max-slowdown",
    type=_percent,
    metavar="PERCENT",
    help="Fail if B's usual step is more than this much longer than A's.",
)
@click.option(
    "--max-memory-growth",
    type=_percent,
    metavar="PERCENT",
    help="Fail if any of B's memory figures is more than this much above A's.",
)
@damage_errors()
def compare(a: str, b: str, as_json: bool, max_slowdown: float | None, max_memory_growth: float | None) -> None:
    """Show what changed from run A to run B, by phase, function, API and memory.

    With a limit, the command also fails if B did not finish, or if A and B are the same run.
    """
    from otel_framework.report.changes import formatted, show_changes

    (first, here), (second, there) = open_run(a), open_run(b)
    result, gated = comparison.compare(first, second), (max_slowdown, max_memory_growth) != (None, None)
    click.echo(to_json(result, indent=2)) if as_json else show_changes(result)
    known = [change for change in result.changes if change.percent is not None]
    steps = [change for change in known if (change.section, change.name) == (comparison.STEP, comparison.USUAL_STEP)]
    memory = [change for change in known if change.section == comparison.MEMORY]
    failures = [f"B did not finish; its status is {result.b_status}"] * (
        gated and result.b_status not in (FINISHED, EXITED)
    )
    failures += ["A and B are the same run"] * (gated and here.samefile(there))
    for subject, limit, changes in (("step time", max_slowdown, steps), ("memory", max_memory_growth, memory)):
        if limit is not None and not changes:
            failures.append(f"{subject} cannot be compared, since a run has none")
        for change in changes:
            if limit is not None and (change.percent or 0) > limit:
                old, new, *_ = formatted(change)
                failures.append(
                    f"{change.name} went from {old} to {new}, up {change.percent:.1f}%; the limit is {limit:g}%"
                )
    if failures:
        raise click.ClickException(printable("; ".join(failures)))
