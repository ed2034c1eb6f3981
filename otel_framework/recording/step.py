"""What is recorded about one step. Times are `perf_counter_ns` readings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from otel_framework.failure import Failure
from otel_framework.names import TRAIN
from otel_framework.recording.framework import Mode

SPANS_PER_STEP = 512
CALLS_PER_STEP = 1000
CALLS_OUTSIDE_STEPS = 5000  # of a process, outside any step


class Collective(NamedTuple):
    """A collective operation."""

    name: str
    size: int | None  # in bytes


# Phase, start, end, depth, target, failure. A child precedes its parent.
Span = tuple[str, int, int, int, str | Collective | None, Failure | None]
# A phase's name, or its name and `data` where the user marked it inside a fetch.
Account = str | tuple[str, str]
# The account, start, end and depth of a phase, and the device's marks of its start and end.
Marks = tuple[Account, int, int, int, object, object]


class Called(Protocol):
    name: str

    def attributes(self) -> dict[str, str]: ...


ApiCall = tuple[int, int, Called, Failure | None]  # its end, and then its start


@dataclass(slots=True, eq=False)
class Step:
    start: int
    end: int
    times: dict[Account, int] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    calls: Sequence[ApiCall] = ()
    kind: str = TRAIN
    number: int | None = None
    count: int = 1  # the steps that it stands for, where one call ran several
    counted: bool = False
    framework: str | None = None
    failure: Failure | None = None  # what ended it
    phase_raised: bool = False  # a phase raised, whether or not the job caught it
    dropped_spans: int = 0
    loaded_samples: int = 0  # as the loader delivered them
    passed_samples: int = 0  # as the model received them
    kept: str = ""
    profiled: bool = False
    profiler_delayed: bool = False  # by a profiler
    exported: list[Any] | None = None  # a profiled step's spans, once they have been made
    stack: str | None = None  # sampled while it was overdue
    memory: dict[str, Any] | None = None  # as span attributes
    out_of_memory: dict[str, Any] | None = None  # likewise, from the moment when it ran out
    marks: list[Marks] | None = None  # while it is being timed on the device, and until those times are read
    device_times: dict[tuple[int, int], int] | None = None  # by a span's start and end

    # What inference has seen of it.
    worked: bool = False  # more than set-up: a fetch, a model or a compiler ran
    marked: bool = False  # by step(), so that it does not last until the next
    restarts: bool = False  # it began a pass over the data
    sized: bool = False  # the current micro-batch is in the sample count
    fed: bool = False  # its batch came from a loader, so the next step will start with a fetch
    model: int | None = None  # the identity of the first model called
    mode: Mode | None = None
    trains: bool = False
    differentiated: bool = False
    sealed: bool = False  # no further optimizer can join it
    optimizers: frozenset[int] = frozenset()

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
        self.phase_raised |= later.phase_raised
        self.profiler_delayed |= later.profiler_delayed
        self.out_of_memory = self.out_of_memory or later.out_of_memory
        self.marks = None if self.marks is None or later.marks is None else self.marks + later.marks
        self.end = max(self.end, later.end)


class OutsideSteps(NamedTuple):
    """What ran outside any step."""

    spans: list[Span]
    calls: Sequence[ApiCall]


class MemoryReader(Protocol):
    """Reads memory, and gives it as span attributes."""

    def read_for(self, step: Step, steps: int, trained: int | None) -> None:
        """The step, the last of `steps`, has just made its update. With `trained`, it is a point of the trend."""

    def recent(self) -> dict[str, Any]: ...

    def out_of_memory(self) -> dict[str, Any]: ...


class StepBoundaryTask(Protocol):
    """Work that the loop's own thread must do. While there is one, each entry is followed at once."""

    def counted(self, step: Step, just_now: bool) -> None: ...

    def run_between_phases(self) -> None:
        """Called on that thread, between phases."""

    def stop_for_job_profiler(self) -> None:
        """The job is about to start a profiler of its own."""


class StepSink(Protocol):
    """May be called on the training thread, so it must be quick."""

    def count(self, step: Step) -> None:
        """The step's update has ended."""

    def close(self, step: Step) -> None:
        """The step is over, and will not change again."""

    def repeats(self, step: Step, number: int, durations: list[int], phases: dict[Account, list[int]]) -> int:
        """Further steps like `step`, numbered from `number`. Returns how many of the first need no closer look.

        Those are now counted and closed.
        """

    def skipped(self, rebuild: Callable[[int], list[Step]]) -> None:
        """`rebuild` gives up to so many of the last of those repeats, should they be wanted in full."""

    def until_watched(self, kind: str, number: int) -> int:
        """How many steps from this number on go by before one whose memory and device time are wanted."""

    def timed(self, step: Step, device_times: dict[Account, int]) -> None:
        """The device has done a closed step's work."""

    def outside_steps(self, spans: list[Span], calls: Sequence[ApiCall] = (), dropped_calls: int = 0) -> None:
        """These phases and API calls ran outside any step."""
