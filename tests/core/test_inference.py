"""Properties of step inference, the keep rule and the histograms, on a made-up clock."""

from bisect import bisect_left
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_framework import diagnostics
from otel_framework.failure import Failure
from otel_framework.pipeline.aggregator import StepAggregator
from otel_framework.pipeline.histogram import STEP_BOUNDS, Histogram
from otel_framework.recording.event_buffer import EventBuffer
from otel_framework.recording.framework import Does
from otel_framework.recording.loop import Loop
from otel_framework.recording.recorder import Recorder
from otel_framework.recording.step import SPANS_PER_STEP, Step
from otel_framework.runs.totals import Distribution

MS = 10**6
CALLS = {
    "I": (Loop.restart, (), Loop.end_fetch, (None,)),
    "D": (Loop.fetch, (), Loop.fetched, (None, 8)),
    "!": (Loop.fetch, (), Loop.fetched, (Failure("StopIteration", "", ""),)),
    "F": (Loop.forward, ("x", 1, "Net", (True, True), 8), Loop.pop, (None,)),
    "f": (Loop.forward, ("x", 1, "Net", (False, False), 8), Loop.pop, (None,)),
    "L": (Loop.forward, ("x", 2, "Loss", None, 8), Loop.pop, (None,)),
    "B": (Loop.backward, ("x",), Loop.pop, (None,)),
    "O": (Loop.update, ("x", 1, "SGD"), Loop.updated, (None,)),
    "P": (Loop.update, ("x", 2, "Adam"), Loop.updated, (None,)),
    "C": (Loop.compute, (Does.BACKWARD | Does.UPDATE, "x", 3, "step", None, 8), Loop.updated, (None,)),
    "G": (Loop.compute, (Does.BACKWARD, "x", 4, "gradient", None, 8), Loop.pop, (None,)),
    "[": (Loop.drive, ()),
    "]": (Loop.end_drive, (None,)),
    "<": (Loop.begin_batch, ("train", "x")),
    ">": (Loop.end_batch, (1,)),
    "3": (Loop.end_batch, (3,)),
    "0": (Loop.end_batch, (0,)),
    "h": (Loop.compute, (0, "x", 5, "helper", None, None), Loop.pop, (None,)),
    "S": (Loop.begin_phase, ("checkpoint",), Loop.end_phase, (None,)),
    "U": (Loop.begin_phase, ("mine", None, True), Loop.end_phase, (None,)),
}
words = st.text(sorted(CALLS.keys() - {"["}), max_size=6) | st.sampled_from(
    ["DFBO", "FBO", "DFLBO", "DFBDFBO", "DDFBO", "UFBO", "C", "DC", "DhC", "[<C>]", "<DC>", "D<FBO>", "<C3"]
)
programs = st.builds(
    lambda first, parts: first + "".join(word * times for word, times in parts),
    st.sampled_from(["", "["]),
    st.lists(st.tuples(words, st.integers(1, 30)), max_size=5),
)


def infer(program, keep="auto", *, batch=10**9, failed=False, spent=lambda index: MS + index % 7):
    aggregator = StepAggregator(keep)
    buffer, now = EventBuffer(Loop(Recorder(aggregator, bool, bool, bool))), 1
    for index, letter in enumerate(program):
        begin, before, *ending = CALLS[letter]
        buffer.entries.append(opening := (begin, now, before, None))
        if ending:
            now += spent(index)
            buffer.entries.append((ending[0], now, ending[1], opening))
        now += 1000
        if len(buffer.entries) >= batch:
            buffer.drain()
    buffer.entries.append((Loop.finish, now, (None, now), None))
    buffer.drain()
    aggregator.keep_last(failed=failed)
    assert not diagnostics.warned
    return aggregator.snapshot()[0], [item for item in iter(aggregator.take, None) if isinstance(item, Step)]


def figures(aggregates):
    return {
        (kind, name): (aggregate.steps, aggregate.samples, each.total, each.least, each.most, each.counts)
        for kind, aggregate in aggregates.items()
        for name, each in {"step": aggregate.duration, **aggregate.phases}.items()
    }


@settings(max_examples=300)
@given(programs, st.sampled_from([40, 333, 10**9]))
def test_the_short_cut_for_regular_steps_changes_no_total(program, batch):
    assert figures(infer(program, batch=batch)[0]) == figures(infer(program, "all", batch=1)[0])


@pytest.mark.parametrize(("first", "step"), [("", "DFBO"), ("", "C"), ("[", "<DC>")])
def test_regular_steps_take_the_short_cut(monkeypatch, first, step):
    closed, close = [], StepAggregator.close
    monkeypatch.setattr(
        StepAggregator, "close", lambda aggregator, step: (closed.append(step), close(aggregator, step))
    )
    assert infer(first + step * 500)[0]["train"].steps == 500
    assert len(closed) < 30


@pytest.mark.parametrize("steps", [12, 35, 500])
def test_the_steps_before_a_failure_are_whole_though_the_short_cut_took_them(steps):
    def last_ten(keep):
        kept = sorted(infer("DFBO" * steps, keep, failed=True)[1], key=lambda step: step.number)
        return [(step.number, step.start, step.end, step.samples, step.spans) for step in kept[-10:]]

    assert last_ten("auto") == last_ten("all")


@given(programs)
def test_steps_never_overlap_and_hold_their_phases(program):
    aggregates, steps = infer(program, "all")
    assert all(one.end <= other.start for one, other in pairwise(steps))
    assert all(step.start <= start <= end <= step.end for step in steps for _, start, end, *_ in step.spans)
    for kind, aggregate in aggregates.items():
        numbers = [step.number + more for step in steps if step.kind == kind for more in range(step.count)]
        assert numbers == list(range(aggregate.steps))
        assert sum(phase.total for phase in aggregate.phases.values()) == aggregate.duration.total


def test_steps_tile_the_loop():
    steps = infer("I" + "DFBOS" * 5 + "!" + "I" + "Df" * 2 + "!" + "I" + "DFBO" * 2, "all")[1]
    assert [step.kind for step in steps] == ["train"] * 5 + ["eval"] * 2 + ["train"] * 2
    assert all(one.end == other.start for one, other in pairwise(steps))


def test_a_loop_that_never_updates_holds_a_bounded_step():
    aggregates, (step,) = infer("DDFB" * 20_000 + "O")
    assert (len(step.spans), step.dropped_spans) == (SPANS_PER_STEP, 80_001 - SPANS_PER_STEP)
    assert aggregates["train"].phases["forward"].total >= 20_000 * MS


@pytest.mark.parametrize("batch", [1, 768])
def test_the_keep_rule(batch):
    steps = infer("FBO" * 5000, batch=batch, spent=lambda index: 500 * MS if index == 3 * 777 else MS)[1]
    assert {step.number: step.kept for step in steps} == {
        **dict.fromkeys(range(10), "first"),
        777: "slow",
        2048: "periodic",
        4096: "periodic",
        4999: "last",
    }


def test_frequent_outliers_are_kept_within_a_rate():
    steps = infer("FBO" * 5000, spent=lambda index: 20 * MS if index % 90 == 0 else MS)[1]
    assert 10 <= Counter(step.kept for step in steps)["slow"] <= 10 + 19 // 5


@given(st.lists(st.integers(0, 10**13) | st.sampled_from(STEP_BOUNDS), min_size=1))
def test_histograms_are_exact(durations):
    histogram = Histogram(STEP_BOUNDS)
    for part in (durations[::2], durations[1::2]):
        histogram.waiting += part
        histogram.flush()
    buckets = Counter(bisect_left(STEP_BOUNDS, duration) for duration in durations)
    assert histogram.counts == [buckets[index] for index in range(len(STEP_BOUNDS) + 1)]
    assert (histogram.total, histogram.least, histogram.most) == (sum(durations), min(durations), max(durations))


@given(st.lists(st.integers(10**5, 600 * 10**9), min_size=1, max_size=49).filter(lambda values: len(values) % 2))
def test_a_percentile_is_within_a_bucket_of_the_truth(durations):
    histogram = Histogram(STEP_BOUNDS)
    histogram.waiting += durations
    histogram.flush()
    stored = Distribution(len(durations), 0, histogram.least, histogram.most, STEP_BOUNDS, histogram.counts)
    assert stored.quantile(0.5) == pytest.approx(sorted(durations)[len(durations) // 2], rel=0.15)
