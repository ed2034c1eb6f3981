"""Which shapes of memory over the steps are growth."""

import random

import pytest

from otel_framework.devices.trend import Trend
from otel_framework.findings.detectors.memory_growth import fastest_growth
from otel_framework.snapshot.memory import HostMemory, Memory

MIB = 2**20


def growth(mebibytes, steps):
    trend, noise = Trend(), random.Random(0)
    for step in range(1, steps + 1, 1 + steps // 2000):
        trend.add(step, "host", int((1000 + mebibytes(step) + noise.uniform(0, 5)) * MIB))
    assert len(trend.points["host"]) < 130
    found = fastest_growth(Memory(host=HostMemory(limit=10_000 * MIB), trend=trend.points))
    return found and (found.bytes_per_step / MIB, found.steps_left)


@pytest.mark.parametrize(
    ("mebibytes", "steps", "rate", "left"),
    [
        (lambda step: 4 * step, 100, 4, 2150),
        (lambda step: step / 1000, 10**6, 0.001, 8 * 10**6),
        (lambda step: step + 500 * (step % 7 == 0), 1000, 1, 8000),
        (lambda step: 2 * max(0, step - 700), 1000, 2, 4200),
    ],
    ids=["fast", "slow", "under spikes", "late"],
)
def test_steady_growth_is_found(mebibytes, steps, rate, left):
    assert growth(mebibytes, steps) == pytest.approx((rate, left), 0.1)


@pytest.mark.parametrize("steps", [30, 300, 500, 700, 1000, 3000])
@pytest.mark.parametrize(
    "mebibytes",
    [lambda step: 0, lambda step: 50 * min(step, 12), lambda step: 900 * (step > 250), lambda step: 9 * (step % 20)],
    ids=["flat", "warm-up", "one jump", "each epoch"],
)
def test_other_shapes_are_not(mebibytes, steps):
    assert growth(mebibytes, steps) is None


@pytest.mark.parametrize("epochs", range(2, 17))
def test_what_each_epoch_leaves_behind_is_growth_and_what_it_gives_back_is_not(epochs):
    assert growth(lambda step: (step - 1) % 100, 100 * epochs) is None
    assert epochs < 6 or growth(lambda step: 50 * (step // 100), 100 * epochs)


def test_a_cache_that_has_filled_is_no_longer_growth():
    assert [bool(growth(lambda step: min(step, 500), steps)) for steps in (500, 700)] == [True, False]
