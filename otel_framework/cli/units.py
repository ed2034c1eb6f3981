"""Options that take a plain number in their own unit, or a quantity such as `5m` or `1GiB`."""

from collections.abc import Callable

import click

from otel_framework import settings


def _option(parse: Callable[[str], float]) -> Callable[[object], float]:
    def convert(value: object) -> float:
        try:
            return parse(str(value))
        except ValueError as expected:
            raise click.BadParameter(f"{value!r:.80} is not {expected}") from None

    return convert


seconds, gibibytes = _option(settings.seconds), _option(settings.size_in("GiB"))


def milliseconds(value: str) -> float:
    """The range of a plain number is for the profiler to check: a delay may be 0."""
    try:
        return float(value)
    except ValueError:
        return _option(settings.milliseconds)(value)
