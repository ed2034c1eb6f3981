import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from otel_framework.report.sentences import printable

CALL_CHARS = 160

_folder = click.Path(file_okay=False, path_type=Path)
_positive = click.FloatRange(min=0, min_open=True)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of lines.")
@click.option("--save", type=_folder, help="Store each result in this folder.")
@click.option(
    "--compare", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Compare with such a folder."
)
@click.option("--rtol", type=click.FloatRange(0), default=1e-4, show_default=True, help="Relative tolerance.")
@click.option("--atol", type=click.FloatRange(0), default=1e-5, show_default=True, help="Absolute tolerance.")
@click.option("--device", help="Where inputs go, in the framework's own spelling. Default: its default device.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--timeout", type=_positive, default=60, show_default=True, help="Seconds for one call.")
@click.option("--max-elements", type=click.IntRange(1), default=2**26, show_default=True, help="In a call's tensors.")
@click.option("--max-memory", type=_positive, default=4, show_default=True, help="GiB of host memory for calls.")
@click.option("--allow", multiple=True, metavar="GLOB", help="Also run these APIs. Only for a file that you trust.")
def replay(file: Path, as_json: bool, max_memory: float, **chosen: Any) -> None:
    """Run captured API calls again, with seeded inputs.

    The exit status is 1 if a call failed, or a line could not be read.
    """
    from rich.progress import MofNCompleteColumn

    from otel_framework.cli.progress import progress_bar
    from otel_framework.distro.manual import api_roots
    from otel_framework.replay import runner
    from otel_framework.replay.worker import FAILED, PASSED, SKIPPED, Options

    options = Options(max_bytes=int(max_memory * 2**30), **chosen)
    if options.save and options.compare and options.save.resolve() == options.compare.resolve():
        raise click.ClickException("--save would overwrite the results that --compare is to read")
    if options.compare and not any(options.compare.glob("*.npz")):
        raise click.ClickException(f"{options.compare} holds no saved result; --save makes them")
    try:
        lines = file.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        if options.save is not None:
            options.save.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.ClickException(str(error)) from error

    outcomes = []
    with progress_bar(MofNCompleteColumn()) as progress:
        task = progress.add_task("Replaying", total=len(lines))
        for outcome in runner.replay(lines, api_roots(), options):
            outcomes.append(outcome)
            progress.update(task, completed=outcome.line)
    if not outcomes:
        raise click.ClickException(f"{file} holds no call")

    counts = Counter(outcome.status for outcome in outcomes)
    totals = {status: counts[status] for status in (PASSED, FAILED, SKIPPED)}
    if as_json:
        click.echo(json.dumps({**totals, "calls": list(map(asdict, outcomes))}, indent=2))
    else:
        for outcome in sorted(
            (each for each in outcomes if each.status != PASSED), key=lambda each: each.status == FAILED
        ):
            call = outcome.call if len(outcome.call) <= CALL_CHARS else f"{outcome.call[:CALL_CHARS]}..."
            click.echo(printable(f"line {outcome.line}: {outcome.status}: {outcome.reason}\n  {call}"))
        click.echo(", ".join(f"{count:,} {status}" for status, count in totals.items()))
    raise SystemExit(int(bool(counts[FAILED])))
