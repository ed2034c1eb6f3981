"""Hangs of several ranks, in made-up runs whose times are exact."""

from otel_framework.snapshot.steps import Stall
from support.runs import USUAL, lockstep, told, vanished


def test_a_wait_for_a_rank_that_evaluates_alone_is_no_finding(judge):
    evaluating = [*[USUAL] * 30, *[{"kind": "eval", "forward": 0.1}] * 90, *[USUAL] * 30]
    waiting = [*[USUAL] * 30, USUAL | {"collective": 9}, *[USUAL] * 29]
    stuck = {"stall": Stall(True, 200, "train", 60, "collective", "")}
    assert told(judge([evaluating, waiting], lambda rank: {"ending": None} | (stuck if rank else {}))) == []


def test_a_hung_job_that_was_killed_is_a_hang(judge):
    def state(rank):
        return vanished() | {"stall": Stall(rank != 1, 200, "train", 20, "data" if rank == 1 else "collective", "")}

    summary = judge(lockstep(3, 20), state)
    assert told(summary) == [("hang", 1, 20, "data"), ("hang", 0, 20, "collective"), ("hang", 2, 20, "collective")]
