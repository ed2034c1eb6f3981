"""Where a job is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Position:
    """The step in progress, and its innermost open phase."""

    kind: str
    number: int
    phase: str
