"""Tells the steps that took far too long from those that had their reason."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from otel_framework.names import CHECKPOINT, COLLECTIVE, COMPILE, DATA, OTHER
from otel_framework.pipeline.keep import SLOW_FACTOR
from otel_framework.recording.step import Account, Step
from otel_framework.runs.layout import REGULAR, WARM_UP, SlowStep

MARGIN_NS = 10**9  # any machine pauses for less
WARM_UP_STEPS = 3
REMEMBERED = 32
EARLIER = 8
SAMPLES = 256
CHANGEOVER = "starting or ending evaluation or training"
NEW_PASS = "starting a pass over the data"


class Outliers:
    def __init__(self) -> None:
        self.unexplained: list[SlowStep] = []  # the worst
        self.news: list[SlowStep] = []
        self.samples: deque[tuple[int, int, str]] = deque(maxlen=SAMPLES)  # when, for how long, and the stack
        self._explained: dict[str, dict[str, Any]] = {}
        self._earlier: dict[str, deque[float]] = {}  # seconds that each cause has taken
        self._lately: deque[SlowStep] = deque(maxlen=EARLIER)
        self._seen: Counter[str] = Counter()
        self._kind: str | None = None
        self._pending: tuple[SlowStep, str] | None = None  # judged once it is known what follows it

    def close(self, step: Step, usual: int, usual_phases: Callable[[], dict[Account, float]]) -> None:
        """`usual_phases()` gives the mean time of each, without this step."""
        changed = step.kind != self._kind
        if self._pending is not None:
            self.follow(step.kind)
        self._kind = step.kind
        self._seen[step.kind] += 1
        warming, duration = self._seen[step.kind] <= WARM_UP_STEPS, step.end - step.start
        if duration > (MARGIN_NS if warming else max(SLOW_FACTOR * usual, usual + MARGIN_NS)) and not step.failure:
            slow = self._describe(step, 0 if warming else usual, usual_phases())
            self._pending = slow, WARM_UP if warming else _cause(slow.phase, step.restarts, changed)
        elif CHECKPOINT in step.times:
            self._history(CHECKPOINT).append(step.times[CHECKPOINT] / 1e9)

    def follow(self, kind: str | None) -> None:
        """What comes after the step that was closed last: a step of this kind, or the end."""
        if self._pending is None:
            return
        (slow, cause), self._pending = self._pending, None
        if not cause and kind != slow.kind and slow.phase in (OTHER, COLLECTIVE):
            cause = CHANGEOVER
        if cause not in ("", WARM_UP, COMPILE):
            earlier = self._history(cause)
            unlike_them = len(earlier) > 1 and slow.excess_s > SLOW_FACTOR * max(earlier)
            earlier.append(slow.excess_s)
            cause = "" if unlike_them else cause
        if cause:
            self._explain(cause, slow)
        elif not self._is_regular(slow):
            self.unexplained = sorted([*self.unexplained, slow], key=lambda each: -each.excess_s)[:REMEMBERED]
            self.news += [slow] if slow in self.unexplained else []

    def explained(self) -> list[dict[str, Any]]:
        return [{"cause": cause, **each, "latest": each["latest"][:]} for cause, each in self._explained.items()]

    def _describe(self, step: Step, usual: int, usual_phases: dict[Account, float]) -> SlowStep:
        duration = step.end - step.start
        times = step.times | {OTHER: duration - sum(step.times.values())}
        account = max(times, key=lambda each: times[each] - usual_phases.get(each, 0) * step.count)
        stacks: Counter[str] = Counter()
        for at, weight, stack in list(self.samples):
            if step.start <= at <= step.end:
                stacks[stack] += weight
        step.stack = max(stacks, key=stacks.__getitem__, default=None)
        phase = account if isinstance(account, str) else account[0]
        return SlowStep(step.kind, step.number or 0, duration / 1e9, usual / 1e9, phase, step.stack)

    def _is_regular(self, slow: SlowStep) -> bool:
        """The third alike at an even spacing explains the two before it."""
        alike = [
            each
            for each in self._lately
            if (each.kind, each.phase) == (slow.kind, slow.phase)
            and 1 / SLOW_FACTOR < each.excess_s / slow.excess_s < SLOW_FACTOR
        ][-2:]
        self._lately.append(slow)
        if len(alike) < 2:
            return False
        before, spacing = alike[1].number - alike[0].number, slow.number - alike[1].number
        if min(before, spacing) < 2 or abs(spacing - before) > max(1, spacing // 100):
            return False
        for each in [*filter(self.unexplained.__contains__, alike), slow]:
            self._explain(REGULAR, each, every=spacing)
        self.unexplained = [each for each in self.unexplained if each not in alike]
        return True

    def _explain(self, cause: str, slow: SlowStep, every: int | None = None) -> None:
        known = self._explained.setdefault(cause, {"steps": 0, "seconds": 0.0, "latest": []})
        known["steps"] += 1
        known["seconds"] += slow.excess_s
        known["latest"] = [*known["latest"], replace(slow, stack=None)][-REMEMBERED:]
        if every:
            known |= {"every": every, "stack": slow.stack}

    def _history(self, cause: str) -> deque[float]:
        return self._earlier.setdefault(cause, deque(maxlen=EARLIER))


def _cause(phase: str, restarts: bool, follows_another_kind: bool) -> str:
    if phase in (CHECKPOINT, COMPILE):
        return phase
    if phase == DATA and restarts:
        return NEW_PASS
    return CHANGEOVER if follows_another_kind and phase in (DATA, COLLECTIVE) else ""
