from pathlib import Path

import click

from otel_framework.analysis.listing import ListedRun, damaged, listed
from otel_framework.cli.runs import damage_errors, ignored_kinds, ignoring, plain_errors, runs_root, with_a_bar
from otel_framework.report.listing import listing
from otel_framework.runs.reader import find_run, find_runs, read_run
from otel_framework.snapshot.codec import to_json


@click.command("runs")
@click.argument("name", metavar="[FOLDER]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def list_runs(name: str | None, as_json: bool) -> None:
    """List the runs and their attempts, with status, steps and verdict. The newest comes first.

    FOLDER is a folder of runs, or one run's id or folder.
    """
    root, ignore = runs_root(), ignored_kinds()
    folders = find_runs(root if name is None else Path(name))
    if not folders and (name is not None or not as_json):
        with plain_errors():
            folders = [find_run(name, root)]
    runs = [_read(folder, ignore) for folder in with_a_bar(folders, "Reading runs")]
    runs.sort(key=lambda run: -(run.started or 0))
    click.echo(to_json(runs, indent=2) if as_json else "\n".join(listing(runs)))


def _read(folder: Path, ignore: frozenset[str] | None) -> ListedRun:
    try:
        with damage_errors(), plain_errors():
            run = listed(ignoring(read_run(folder, profiles=False), ignore), folder)
            next(listing([run]))  # a time that cannot be shown is damage too
            return run
    except click.ClickException as error:
        return damaged(folder, error.message)
