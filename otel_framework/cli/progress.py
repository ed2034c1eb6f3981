"""The bar that long commands show on a terminal, and nowhere else."""

from rich.console import Console
from rich.progress import Progress, ProgressColumn


def progress_bar(*more_columns: ProgressColumn) -> Progress:
    console = Console(stderr=True)
    console.quiet = not console.is_terminal  # older versions of rich end even a disabled bar with a blank line
    columns = *Progress.get_default_columns(), *more_columns
    return Progress(*columns, console=console, transient=True, disable=console.quiet)
