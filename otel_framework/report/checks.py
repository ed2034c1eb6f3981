"""`doctor`'s tables."""

from typing import NamedTuple

OK, NOTE, PROBLEM = "ok", "note", "problem"


class Check(NamedTuple):
    verdict: str
    subject: str
    detail: str


def show_checks(sections: dict[str, list[Check]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from otel_framework.report.terminal import plain

    console = Console(highlight=False)
    for title, checks in sections.items():
        columns = Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold")
        table = Table(*columns, box=None, show_header=False, padding=(0, 0, 0, 2))
        for check in checks:
            style = {OK: "green", NOTE: "dim", PROBLEM: "bold red"}[check.verdict]
            table.add_row(plain(check.verdict, style), plain(check.subject), plain(check.detail))
        console.print(plain(title, "bold"), table, "", sep="\n")
