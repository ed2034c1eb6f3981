"""The RUN argument that the verbs share."""

from pathlib import Path

import click

from otel_framework import settings
from otel_framework.report.sentences import printable
from otel_framework.runs.reader import Run, RunError, find_run, read_run

run_argument = click.argument("name", metavar="[RUN]", required=False)


def open_run(name: str | None) -> tuple[Run, Path]:
    root = Path(settings.load()[0].folder or settings.DECLARATIONS["folder"].default)
    try:
        folder = find_run(name, root)
        return read_run(folder), folder
    except (RunError, OSError) as error:
        raise click.ClickException(printable(str(error))) from error
