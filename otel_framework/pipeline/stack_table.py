"""Adds up sampled stacks, in a bounded number of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nlargest
from typing import NamedTuple

from otel_framework.names import BACKWARD, COMPUTE, DATA, FORWARD, OPTIMIZER, OTHER
from otel_framework.recording.step import SPANS_PER_STEP, Sample, Span, Step
from otel_framework.snapshot.samples import LIBRARY, Frame, SampledStack, StackProfile

MOST_ROWS = 320
KEPT_ROWS = 80  # by each of two measures, when the others are shortened


class Stack(NamedTuple):
    frames: tuple[Frame, ...]  # the outermost first
    tensors: bool  # the innermost of the user's lines was in a tensor operation, or may have been


class _Key(NamedTuple):
    frames: tuple[Frame, ...]
    tensors: bool
    phase: str
    outside_model: bool


@dataclass(slots=True)
class _Row:
    seconds: float = 0.0
    steps: int = 0
    worst: float = 0.0
    moment: float = 0.0  # the sum of each sample's seconds times its step
    lately: float = 0.0  # halved each time that rows are shortened, so that a stack which appears late can stay
    step: int = -1  # the latest that it was seen in
    in_step: float = 0.0  # and for how long

    def absorb(self, other: "_Row") -> None:
        self.seconds, self.lately = self.seconds + other.seconds, self.lately + other.lately
        self.steps, self.worst = self.steps + other.steps, self.worst + other.worst
        self.moment += other.moment


class StackTable:
    def __init__(self) -> None:
        self.samples = 0
        self._rows: dict[_Key, _Row] = {}
        self._steps = self._number = 0

    def add(self, sample: Sample, step: Step) -> None:
        spans = step.spans
        if len(spans) >= SPANS_PER_STEP and sample.time > spans[-1][2]:
            return  # its phase is not known
        phase = _phase_at(sample.time, spans)
        outside_model = phase == OTHER and _is_outside_the_model(sample.time, spans)
        # The job may number its own steps, and start again in each epoch.
        self._steps += max(1, step.number - self._number) if self._steps and step.number != self._number else 0
        self._steps, self._number = self._steps or 1, step.number
        self._add(_Key(*sample.stack, phase, outside_model), sample.seconds, self._steps - 1)

    def add_loading(self, stack: Stack, seconds: float) -> None:
        self._add(_Key(*stack, DATA, False), seconds, self.samples)

    def merge(self, other: StackProfile) -> None:
        self.samples += other.samples
        for each in other.stacks:
            key = _Key(
                tuple(other.frames[place] for place in each.frames), each.tensors, each.phase, each.outside_model
            )
            self._row(key).absorb(_Row(each.seconds, each.steps, lately=each.seconds))

    def profile(self) -> StackProfile:
        places: dict[Frame, int] = {}
        stacks = tuple(
            SampledStack(
                tuple(places.setdefault(frame, len(places)) for frame in key.frames),
                key.phase,
                key.tensors,
                key.outside_model,
                round(row.seconds, 4),
                row.steps,
                round(row.worst, 4),
                round(row.moment / row.seconds, 1),
            )
            for key, row in self._rows.items()
            if row.seconds
        )
        return StackProfile(self.samples, self._steps, tuple(places), stacks)

    def _add(self, key: _Key, seconds: float, step: int) -> None:
        self.samples += 1
        row = self._row(key)
        if row.step != step:
            row.step, row.steps, row.in_step = step, row.steps + 1, 0.0
        row.seconds, row.lately, row.in_step = row.seconds + seconds, row.lately + seconds, row.in_step + seconds
        row.worst, row.moment = max(row.worst, row.in_step), row.moment + seconds * step

    def _row(self, key: _Key) -> _Row:
        if (row := self._rows.get(key)) is None:
            if len(self._rows) >= MOST_ROWS:
                self._make_room()
            row = self._rows.setdefault(key, _Row())
        return row

    def _make_room(self) -> None:
        """The lighter stacks lose detail, a stage at a time, and so run together. No time is lost."""
        for shorten in (_first_library_call, _innermost_line, lambda frames: ()):
            rows = self._rows
            kept = {
                *nlargest(KEPT_ROWS, rows, key=lambda key: rows[key].seconds),
                *nlargest(KEPT_ROWS, rows, key=lambda key: rows[key].lately),
            }
            shortened = {key: rows[key] for key in kept}
            for key in rows.keys() - kept:
                shortened.setdefault(key._replace(frames=shorten(key.frames)), _Row()).absorb(rows[key])
            self._rows = shortened
            if len(shortened) <= 3 * KEPT_ROWS:
                break
        for row in self._rows.values():
            row.lately /= 2


def _phase_at(time: int, spans: Sequence[Span]) -> str:
    around = [span for span in spans if span[1] <= time < span[2]]
    if not around:
        return OTHER
    if any(span[0] == DATA for span in around):
        return DATA
    phase, _, end = around[0][:3]
    # Until its last backward pass, an optimizer is running its closure, which is the job's own code.
    in_a_closure = phase == OPTIMIZER and any(span[0] == BACKWARD and time < span[2] <= end for span in spans)
    return OTHER if in_a_closure else phase


def _is_outside_the_model(time: int, spans: Sequence[Span]) -> bool:
    """Where the forward pass or the update has no span, it could be anywhere."""
    seen = {span[0] for span in spans}
    if COMPUTE not in seen and not seen >= {FORWARD, OPTIMIZER}:
        return False
    passes = [span for span in spans if span[0] in (FORWARD, BACKWARD, COMPUTE)]
    return not min(span[1] for span in passes) <= time < max(span[2] for span in passes)


def _own_frames(frames: tuple[Frame, ...]) -> int:
    return sum(frame.kind != LIBRARY for frame in frames)


def _first_library_call(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    return frames[: _own_frames(frames) + 1]


def _innermost_line(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    return frames[: _own_frames(frames)][-1:]
