"""Which findings a running job logs, and when."""

from otel_framework.findings.tracker import EVENTS_OF_A_KIND, FindingTracker
from otel_framework.snapshot.steps import Stall
from support.runs import USUAL, snapshot_of

WAITING = USUAL | {"data": 0.1}


def new(tracker, steps, **fields):
    return [finding.kind for finding in tracker.update(snapshot_of(steps, **{"ending": None} | fields)).new]


def test_a_lasting_finding_is_logged_once_after_the_run_has_grown_by_a_tenth():
    tracker = FindingTracker()
    assert [new(tracker, [WAITING] * steps) for steps in (100, 105, 111, 200)] == [[], [], ["input_bound"], []]
    assert tracker.active == {"input_bound": 1}
    assert (new(tracker, [WAITING] * 200 + [USUAL] * 2000), tracker.active) == ([], {"input_bound": 0})


def test_a_slow_start_is_never_logged():
    tracker = FindingTracker()
    assert [new(tracker, [WAITING] * 12 + [USUAL] * steps) for steps in (0, 100, 200)] == [[], [], []]
    assert tracker.active == {}


def test_at_the_end_a_finding_needs_no_confirmation():
    assert [finding.kind for finding in FindingTracker().update(snapshot_of([WAITING] * 12)).new] == ["input_bound"]


def test_recompiling_is_logged_only_if_it_goes_on():
    def compiled(times, more):
        return [USUAL | {"compile": 0.5}] * times + [USUAL] * more

    stopped, going_on = FindingTracker(), FindingTracker()
    assert [new(stopped, compiled(5, more)) for more in (0, 50, 100)] == [[], [], []]
    assert [new(going_on, compiled(times, 0)) for times in (5, 6)] == [[], ["recompiling"]]


def test_a_slow_step_is_logged_at_once_unless_it_waited_for_another_rank():
    def stalled(phase):
        return new(FindingTracker(), [*[USUAL] * 20, USUAL | {phase: 5}, USUAL], world_size=2)

    assert (stalled("forward"), stalled("collective")) == (["slow_step"], [])


def test_a_job_that_keeps_hanging_stops_logging_it_but_not_counting_it():
    tracker, logged = FindingTracker(), []
    for number in range(EVENTS_OF_A_KIND + 5):
        logged += new(tracker, [USUAL], stall=Stall(True, 200, "train", number, "data", ""))
    assert (logged, tracker.active) == (["hang"] * EVENTS_OF_A_KIND, {"hang": 1})
