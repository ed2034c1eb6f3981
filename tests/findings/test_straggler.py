"""The rank that the others wait for, in made-up runs whose times are exact."""

import pytest

from support.runs import lockstep, told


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
