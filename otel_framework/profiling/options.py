"""The options of a profile request, and their limits."""

from dataclasses import dataclass

MOST_SECONDS = 300
MOST_STEPS = 10_000
LEVELS = {"host_tracer_level": 3, "python_tracer_level": 1, "device_tracer_level": 1}  # the highest of each


class ProfilerError(Exception):
    """A profile could not be taken or read. The message says why."""


@dataclass(frozen=True)
class Options:
    """What to record.

    The levels mean what they do in TensorFlow, and 0 turns a tracer off. `delay_ms` delays the start.
    """

    host_tracer_level: int = 2
    python_tracer_level: int = 0
    device_tracer_level: int = 1
    delay_ms: float | None = None


@dataclass(frozen=True)
class Request:
    """A request with neither `steps` nor `duration_ms` records until it is stopped."""

    options: Options
    asked_at: float  # seconds since the epoch; the delay counts from then
    steps: int | None = None
    duration_ms: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.options, Options):
            raise ProfilerError("options must be a profiler.Options")
        for name, highest in LEVELS.items():
            _check(name, getattr(self.options, name), (int,), 0, highest)
        _check("asked_at", self.asked_at, (int, float), 0, 2**40)
        for name, value, kinds, least, most in (
            ("steps", self.steps, (int,), 1, MOST_STEPS),
            ("duration_ms", self.duration_ms, (int, float), 1, MOST_SECONDS * 1000),
            ("delay_ms", self.options.delay_ms, (int, float), -(2**40), MOST_SECONDS * 1000),
        ):
            if value is not None:
                _check(name, value, kinds, least, most)

    @property
    def delay_s(self) -> float:
        return max(0, self.options.delay_ms or 0) / 1000

    @property
    def open_ended(self) -> bool:
        return self.steps is None and self.duration_ms is None


def _check(name: str, value: object, kinds: tuple[type, ...], least: int, most: int) -> None:
    if not isinstance(value, kinds) or not least <= value <= most:  # type: ignore[operator]
        noun = "a number" if float in kinds else "a whole number"
        raise ProfilerError(f"{name} must be {noun} from {max(least, 0)} to {most:,}, not {value!r:.40}")
