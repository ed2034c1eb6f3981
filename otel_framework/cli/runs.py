"""The RUN argument that the verbs share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from otel_framework import settings
from otel_framework.report.sentences import printable
from otel_framework.runs.reader import Run, RunError, find_run, read_run, with_a_second_look

MANY_PROCESSES = 100

run_argument = click.argument("name", metavar="[RUN]", required=False)


def _with_a_bar(files: list[Path]) -> Iterable[Path]:
    if len(files) < MANY_PROCESSES:
        return files
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(files, "Reading ranks", console=console, transient=True, disable=not console.is_terminal)


def open_run(name: str | None) -> tuple[Run, Path]:
    root = Path(settings.load()[0].folder or settings.DECLARATIONS["folder"].default)
    with plain_errors():
        folder = find_run(name, root)
        return with_a_second_look(read_run(folder, _with_a_bar)), folder


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (RunError, OSError) as error:
        raise click.ClickException(printable(str(error))) from error
