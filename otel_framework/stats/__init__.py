"""Named numbers that any program or library can keep. Under the launcher they are metrics; without it, just numbers."""

from collections.abc import Callable, Mapping
from typing import Any

from otel_framework.stats import _registry
from otel_framework.stats._stat import Stat

__all__ = ["Stat", "float_stat", "get_float_stats", "get_int_stats", "int_stat"]


def int_stat(
    name: str,
    unit: str = "",
    description: str = "",
    monotonic: bool = False,
    *,
    attributes: Mapping[str, Any] | None = None,
    peak: bool = False,
    callback: Callable[[], Any] | None = None,
) -> Stat:
    """Get or create a stat of whole numbers. Each set of `attributes` has a value of its own.

    A `monotonic` stat only grows, and is a counter. With `peak`, its highest value is published too. With `callback`,
    its value is what the callback returns; the callback runs on a background thread.
    """
    return _registry.find(name, "int", (unit, description, monotonic, peak), attributes, callback)


def float_stat(
    name: str,
    unit: str = "",
    description: str = "",
    monotonic: bool = False,
    *,
    attributes: Mapping[str, Any] | None = None,
    peak: bool = False,
    callback: Callable[[], Any] | None = None,
) -> Stat:
    """Like `int_stat`, for real numbers."""
    return _registry.find(name, "float", (unit, description, monotonic, peak), attributes, callback)


def get_int_stats() -> dict[str, float]:
    """The value of each int stat in this process, by name. A stat with attributes is under `name{key=value}`."""
    return _registry.values("int")


def get_float_stats() -> dict[str, float]:
    """Like `get_int_stats`, for the float stats."""
    return _registry.values("float")
