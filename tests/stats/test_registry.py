"""Stats as plain Python, without the launcher."""

import copy
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_framework import stats


@given(st.lists(st.tuples(st.sampled_from(["add", "sub", "set"]), st.integers()), max_size=20))
def test_a_stat_is_a_number_with_a_peak(changes):
    stat, seen = stats.int_stat("modelled", peak=True), [0]
    stat.reset()
    for method, amount in changes:
        getattr(stat, method)(amount)
        seen.append({"add": seen[-1] + amount, "sub": seen[-1] - amount, "set": amount}[method])
    assert (stat.get(), stat.get_peak()) == (seen[-1], max(seen))


def test_a_name_and_its_attributes_give_one_stat():
    hits = stats.int_stat("hits", attributes={"cache": "a", "level": np.int8(1)})
    hits.add()
    stats.int_stat("hits", attributes={"level": 1, "cache": "a"}).add(2)
    stats.float_stat("hit.rate").set(1)
    assert stats.get_int_stats()["hits{cache=a,level=1}"] == 3
    assert repr(stats.get_float_stats()["hit.rate"]) == "1.0" and "hit.rate" not in stats.get_int_stats()
    assert pickle.loads(pickle.dumps(hits)) is hits is copy.deepcopy(hits)


def test_attributes_are_bounded_and_the_total_survives():
    for index in range(250):
        stats.int_stat("by.user", attributes={"user": index}).add(1)
    found = {name: value for name, value in stats.get_int_stats().items() if name.startswith("by.user")}
    assert (len(found), sum(found.values()), found["by.user{otel.metric.overflow=True}"]) == (101, 250, 150)


def test_numpy_scalars_are_converted():
    whole, real = stats.int_stat("whole"), stats.float_stat("real")
    for amount in (np.int64(2), np.array(2), np.float32(2), np.True_, True):
        whole.add(amount)
        real.add(amount)
    whole.sub(np.uint8(1))
    assert (repr(whole.get()), repr(real.get())) == ("7", "8.0")


def test_numbers_that_are_not_finite_stay_until_it_is_set():
    stat = stats.int_stat("odd")
    stat.set(10**400)
    stat.add(math.nan)
    stat.add(10**400)
    assert math.isnan(stat.get())
    stat.set(3)
    assert stat.get() == 3


def test_a_callback_gives_the_value():
    queue = [1, 2]
    depth = stats.int_stat("depth", callback=lambda: np.int64(len(queue)))
    assert depth.get() == 2
    queue.pop()
    assert (stats.get_int_stats()["depth"], depth.get_peak()) == (1, 2)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: stats.int_stat("kept").add(np.ones(1)), TypeError, "not ndarray: reading a tensor waits"),
        (lambda: stats.int_stat("kept").set("1"), TypeError, "takes a number, not str$"),
        (lambda: stats.int_stat("kept").add(0.5), TypeError, "use float_stat"),
        (lambda: stats.int_stat("kept").sub(1), ValueError, "monotonic"),
        (lambda: stats.float_stat("kept"), TypeError, "made by int_stat"),
        (lambda: stats.int_stat("called", callback=int).add(1), TypeError, "from a callback"),
        (lambda: stats.int_stat("two words"), ValueError, "a letter"),
        (lambda: stats.int_stat("kept", attributes={"a": [1]}), TypeError, "text or a number"),
    ],
)
def test_misuse_is_refused_and_loses_nothing(misuse, error, message):
    stats.int_stat("kept", monotonic=True).set(5)
    with pytest.raises(error, match=message):
        misuse()
    assert stats.int_stat("kept").get() == 5


@pytest.mark.torch
def test_a_tensor_is_refused():
    import torch

    with pytest.raises(TypeError, match=r"not Tensor: .* pass value\.item\(\)"):
        stats.float_stat("loss").set(torch.empty((), device="meta"))
