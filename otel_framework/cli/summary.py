import json
from dataclasses import asdict

import click

from otel_framework.analysis.summary import summarize
from otel_framework.cli.runs import open_run, run_argument


@click.command()
@run_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
def summary(name: str | None, as_json: bool) -> None:
    """Say what is wrong with a run, and where its time goes. It may still be running."""
    run, folder = open_run(name)
    result = summarize(run)
    if as_json:
        click.echo(json.dumps(asdict(result), indent=2))
        return
    from rich.console import Console

    from otel_framework.report.terminal import show_summary

    show_summary(Console(highlight=False), result, folder)
