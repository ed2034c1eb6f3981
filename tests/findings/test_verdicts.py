"""What is concluded from made-up runs, whose times are exact."""

import time

import pytest

from otel_framework.analysis.summary import summarize
from otel_framework.failure import Failure
from otel_framework.runs.reader import read_run
from otel_framework.snapshot.memory import HostMemory, Memory
from otel_framework.snapshot.process import Ending
from otel_framework.snapshot.steps import Stall
from support.runs import USUAL, lockstep, write_run


@pytest.fixture
def judge(tmp_path):
    return lambda ranks, state=lambda rank: {}: summarize(read_run(write_run(tmp_path / "run", ranks, state)))


def told(summary):
    return [(finding.kind, finding.rank, finding.step, finding.phase) for finding in summary.findings]


def alone(extra, steps=100):
    return lockstep(1, steps, lambda rank, step: extra.get(step, {}))


@pytest.mark.parametrize("phase", ["data", "forward", "backward", "other"])
@pytest.mark.parametrize(("every", "seconds"), [(1, 0.02), (10, 0.3)], ids=["steady", "bursts"])
def test_a_straggler_is_named_with_its_phase_and_cost(judge, phase, every, seconds):
    summary = judge(lockstep(4, 200, lambda rank, step: {phase: seconds} if rank == 2 and step % every == 0 else {}))
    assert told(summary)[0] == ("straggler", 2, None, phase)
    assert {finding.rank for finding in summary.findings} == {2}
    evidence = summary.findings[0].evidence
    assert evidence["others_wait_s"] == pytest.approx(seconds / every, rel=0.1)
    assert evidence["bursts"] == (every > 1)


@pytest.mark.parametrize(
    "extra",
    [
        lambda rank, step: {},
        lambda rank, step: {"forward": 0.3} if step % 4 == rank else {},
        lambda rank, step: {"checkpoint": 4} if rank == 0 and step % 50 == 49 else {},
        lambda rank, step: {"compile": 30} if rank == 1 and step == 0 else {},
    ],
    ids=["healthy", "all take turns", "one saves", "one warms up"],
)
def test_no_rank_is_blamed_for(judge, extra):
    assert told(judge(lockstep(4, 200, extra))) == []


def test_a_wait_that_is_hidden_in_the_backward_pass(judge):
    ranks = lockstep(2, 100, lambda rank, step: {"forward": 0.05 * rank})
    for step in (step for steps in ranks for step in steps):
        step["backward"] += step.pop("collective")
    assert told(judge(ranks)) == [("straggler", 1, None, "forward")]


def test_a_wait_for_a_rank_that_evaluates_alone_is_no_finding(judge):
    evaluating = [*[USUAL] * 30, *[{"kind": "eval", "forward": 0.1}] * 90, *[USUAL] * 30]
    waiting = [*[USUAL] * 30, USUAL | {"collective": 9}, *[USUAL] * 29]
    stuck = {"stall": Stall(True, 200, "train", 60, "collective", "")}
    assert told(judge([evaluating, waiting], lambda rank: {"ending": None} | (stuck if rank else {}))) == []


def test_a_stall_is_one_finding_on_the_rank_that_caused_it(judge):
    summary = judge(lockstep(4, 100, lambda rank, step: {"data": 5} if (rank, step) == (3, 60) else {}))
    assert told(summary) == [("slow_step", 3, 60, "data")]
    assert summary.findings[0].evidence["excess_s"] == pytest.approx(5, abs=0.05)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({0: {"forward": 20}, 1: {"backward": 2}}, "warm-up: 22.2 s in 2 steps"),
        ({n: {"checkpoint": 3} for n in (20, 55, 70)}, "checkpoints"),
        ({40: {"compile": 9}}, "compiling"),
        ({n: {"other": 2} for n in (19, 39, 59, 79)}, "regular work outside the known phases, every 20 steps"),
        ({99: {"other": 30}}, "work after the last step"),
    ],
)
def test_a_slow_step_with_a_reason_is_explained(judge, extra, cause):
    summary = judge(alone(extra))
    assert told(summary) == []
    assert cause in summary.explained[0]


def test_epochs_and_evaluation_are_explained(judge):
    opening = USUAL | {"data": 2, "restarts": True}
    evaluation = [{"kind": "eval", "forward": 0.01}] * 9 + [{"kind": "eval", "forward": 0.01, "other": 3}]
    summary = judge([[opening, *[USUAL] * 98, USUAL | {"other": 2}, *evaluation] * 2])
    assert (told(summary), len(summary.explained)) == ([], 4)


@pytest.mark.parametrize(
    ("extra", "steps"),
    [
        ({10: {"checkpoint": 2}, 30: {"checkpoint": 2}, 50: {"checkpoint": 40}}, [50]),
        ({20: {"other": 2}, 31: {"other": 3}, 77: {"other": 4}}, [77, 31, 20]),
        ({20: {"other": 2}, 40: {"other": 2}, 60: {"other": 2}, 80: {"other": 50}}, [80]),
        ({n: {"forward": 2} for n in range(50, 55)}, [50]),
        ({50: {"other": 1.2}, 51: {"data": 9}}, [51, 50]),
        ({5: {"other": 2}}, [5]),
        ({50: {"other": 0.8}}, []),
    ],
    ids=[
        "a checkpoint unlike the others",
        "irregular",
        "regular but once",
        "in a row",
        "unlike the one before",
        "early",
        "brief",
    ],
)
def test_other_slow_steps_are_findings(judge, extra, steps):
    assert [finding.step for finding in judge(alone(extra)).findings] == steps


def failed(message, seconds_ago=0, kind="RuntimeError"):
    return {"ending": Ending("failed", time.time() - seconds_ago, 1, Failure(kind, message, ""))}


def vanished(seconds_ago=60):
    return {"ending": None, "updated": time.time() - seconds_ago, "memory": Memory(host=HostMemory(2**33))}


PEER = "[gloo/transport/tcp/pair.cc:544] Connection closed by peer"


@pytest.mark.parametrize(
    ("states", "status", "words"),
    [
        ([vanished(61), failed(PEER, 70), failed("bad batch", 60)], "failed", "bad batch\nAlso stopped: ranks 0-1."),
        ([vanished(61), vanished(61), failed("Connection reset by peer", 60, "OSError")], "failed", "of OSError"),
        ([failed(PEER, 61), failed(PEER, 61), vanished()], "lost", "vanished in train step 19, holding 8 GiB"),
        ([vanished(50), vanished(59), vanished()], "lost", "So did rank 1, too soon after"),
    ],
)
def test_the_first_rank_to_fail_is_found_whatever_the_clocks_say(judge, states, status, words):
    summary = judge(lockstep(3, 20), states.__getitem__)
    assert [(finding.kind, finding.rank) for finding in summary.findings] == [("crash", 2)]
    assert summary.status == status
    assert words in summary.findings[0].message


def test_a_hung_job_that_was_killed_is_a_hang(judge):
    def state(rank):
        return vanished() | {"stall": Stall(rank != 1, 200, "train", 20, "data" if rank == 1 else "collective", "")}

    summary = judge(lockstep(3, 20), state)
    assert told(summary) == [("hang", 1, 20, "data"), ("hang", 0, 20, "collective"), ("hang", 2, 20, "collective")]
