"""Which of the user's functions is slow code, in made-up runs whose stacks are sampled on a made-up clock."""

import pytest

from otel_framework.findings.registry import find_all
from otel_framework.snapshot.instrumentation import FrameworkStatus
from support.runs import aggregator_of, found_in, kinds, lockstep, snapshot_of
from support.samples import code

LOG = code("main:30", "report:12", "log:5", call="dumps")
ITEM = code("main:30", "accuracy:9", call="item", tensors=True)
ON_A_GPU = {"frameworks": (FrameworkStatus("torch", "2", asynchronous="cuda"),)}


def steps_with(extra, steps=300):
    return lockstep(1, steps, lambda rank, step: extra(step) if callable(extra) else extra)[0]


def test_the_innermost_function_is_named_with_its_line_call_and_share():
    (finding,) = found_in(steps_with({LOG: 0.05}))
    assert (finding.kind, finding.phase) == ("slow_code", "other")
    assert "is spent in log (train.py:5), calling dumps" in finding.message
    assert [line.split()[-1] for line in finding.stack.splitlines()] == ["main", "report", "log"]
    assert finding.evidence["share"] == pytest.approx(0.05 / 0.156, abs=0.05)


def test_a_function_whose_time_is_spread_over_small_helpers_is_named_itself():
    helpers = {code("main:30", f"report:{10 + each}", f"helper{each}:1"): 0.008 for each in range(6)}
    assert [finding.evidence["function"] for finding in found_in(steps_with(helpers))] == ["report"]


def test_two_slow_functions_are_two_findings_and_a_wait_gets_its_own_advice():
    first, second = found_in(steps_with({LOG: 0.1, code("main:31", "upload:8", call="time.sleep"): 0.06}))
    assert (first.evidence["function"], second.evidence["function"]) == ("log", "upload")
    assert "less often" in first.advice and "waits there" in second.advice


def test_work_that_is_done_in_every_twentieth_step_counts():
    assert "slow_code" in kinds(found_in(steps_with(lambda step: {LOG: 0.8 * (step % 20 == 19)})))


@pytest.mark.parametrize(
    "extra",
    [
        {code("main:21", "forward:3", phase="forward"): 0.2},
        {code(f"main:{30 + each}", f"small{each}:1"): 0.006 for each in range(8)},
        {code("main:19", call="conv2d", tensors=True): 0.2},
        lambda step: {LOG: 30 * (step == 100)},
    ],
    ids=["the model's own Python", "many small things in the loop", "tensor work in the loop itself", "one stall"],
)
def test_what_is_not_slow_code(extra):
    assert "slow_code" not in kinds(found_in(steps_with(extra)))


@pytest.mark.parametrize("steps", [10, 20, 40, 100])
def test_chance_does_not_make_a_small_function_slow_in_a_short_run(steps):
    runs = (aggregator_of(steps_with({LOG: 0.006}, steps), seed=seed) for seed in range(50))
    assert [finding for run in runs for finding in find_all([snapshot_of(run)])] == []


def test_on_an_accelerator_a_line_that_waits_for_the_device_is_not_slow_code():
    assert kinds(found_in(steps_with({ITEM: 0.1}))) == ["slow_code"]
    assert found_in(steps_with({ITEM: 0.1}), **ON_A_GPU) == []
    assert "Unconfirmed" in found_in(steps_with({LOG: 0.1}), **ON_A_GPU)[0].message


def test_without_samples_the_summary_says_that_it_could_not_check(judge):
    summary = judge([steps_with({LOG: 0.05})], lambda rank: {"sampled": {}})
    assert (summary.findings, summary.hotspots) == ([], [])
    assert summary.unchecked["slow_code"] == "no stacks were sampled"
