"""What is recorded about one step. Times are `perf_counter_ns` readings."""

from typing import Protocol

from otel_framework.failure import Failure
from otel_framework.names import TRAIN
from otel_framework.recording.framework import Mode

SPANS_PER_STEP = 512

# Phase, start, end, depth, target, failure. A child precedes its parent.
Span = tuple[str, int, int, int, str | None, Failure | None]
# A phase's name, or its name and `data` where the user marked it inside a fetch.
Account = str | tuple[str, str]


class Step:
    """Most fields are class-level defaults, which makes a step cheap to create."""

    kind = TRAIN
    number: int | None = None
    counted = False
    framework: str | None = None
    failure: Failure | None = None  # what ended it
    troubled = False  # a phase raised, whether or not the job caught it
    dropped_spans = 0
    loaded_samples = 0  # as the loader delivered them
    passed_samples = 0  # as the model received them
    kept = ""

    # What inference has seen of it.
    worked = False  # more than set-up: a fetch, a model or a compiler ran
    sized = False  # the current micro-batch is in the sample count
    fed = False  # its batch came from a loader, so the next step will start with a fetch
    model: int | None = None  # the identity of the first model called
    mode: Mode | None = None
    trains = False
    differentiated = False
    sealed = False  # no further optimizer can join it
    optimizers: frozenset[int] = frozenset()

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.times: dict[Account, int] = {}
        self.spans: list[Span] = []

    @property
    def samples(self) -> int:
        return self.loaded_samples or self.passed_samples

    @property
    def evaluates(self) -> bool:
        return self.model is not None and not self.trains

    def absorb(self, later: "Step") -> None:
        """Take in what looked like the start of the next step, and was not."""
        for account, time in later.times.items():
            self.times[account] = self.times.get(account, 0) + time
        room = SPANS_PER_STEP - len(self.spans)
        self.spans += later.spans[:room]
        self.dropped_spans += later.dropped_spans + len(later.spans[room:])
        self.troubled |= later.troubled
        self.end = max(self.end, later.end)


class Sink(Protocol):
    """Receives steps on the thread that ran them, so it must be quick."""

    def count(self, step: Step) -> None:
        """The step's update has ended."""

    def close(self, step: Step) -> None:
        """The step is over, and will not change again."""

    def loose(self, spans: list[Span]) -> None:
        """These phases ran outside any step."""
