"""One thing that is wrong with a job. Its fields are a promise, since `summary --json` prints them."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    advice: str | None = None
    rank: int | None = None
    step: int | None = None
    phase: str | None = None
    stack: str | None = None
    evidence: dict[str, Any] | None = None
