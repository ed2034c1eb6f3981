"""A wall clock that is set while the job runs."""

import shutil
import subprocess
import textwrap
import time
from pathlib import Path

import pytest

from support.job import Stalls, wait_until

HOUR, YEAR = 3600, 365 * 24 * 3600
SET_CLOCK = """
import ctypes, time

def set_clock(seconds_ahead):
    ctypes.c_long.in_dll(ctypes.CDLL(None), "seconds_ahead").value = seconds_ahead

def pause():
    began = time.monotonic()
    input()
    print(time.monotonic() - began)
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path_factory.mktemp("clock") / "clock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("settable_clock.c")], check=True)
    return library


@pytest.fixture
def start(job, library):
    return lambda script, **more: job.start(SET_CLOCK + textwrap.dedent(script), LD_PRELOAD=library, **more)


def go_on(process):
    print(file=process.stdin, flush=True)


def without_pauses(summary, pauses):
    """A wait for the test is rightly a slow step, if it is no longer than by the script's own clock."""

    def is_a_pause(finding):
        return finding["kind"] == "slow_step" and finding["evidence"]["excess_s"] < pauses.get(finding["step"], 0) + 0.5

    return summary | {"findings": [finding for finding in summary["findings"] if not is_a_pause(finding)]}


@pytest.mark.parametrize("jump", [-HOUR, -YEAR, YEAR])
def test_a_jump_changes_no_total_status_or_duration(job, receiver, start, jump):
    began = time.monotonic()
    script = f"train(20); pause(); set_clock({jump}); train(20); pause(); train(20)"
    with Stalls() as stalls:
        process = start(script, **receiver.variables(), OTEL_METRIC_EXPORT_INTERVAL=100, OTEL_FRAMEWORK_STEPS="all")
        wait_until(lambda: receiver.steps() == 20)
        go_on(process)
        live = wait_until(lambda: (found := job.summary())["steps"] == 40 and found)
        go_on(process)
        pauses = dict(zip((19, 39), map(float, job.finish(process).stdout.split()), strict=True))
    ended, whole = job.summary(), time.monotonic() - began

    assert (live["status"], ended["status"], ended["steps"]) == ("running", "finished", 60)
    assert [stalls.finding_kinds(without_pauses(summary, pauses)) for summary in (live, ended)] == [[], []]
    assert 0 < live["elapsed_s"] < ended["elapsed_s"] < whole
    assert [0 <= span.seconds < whole for span in receiver.spans("train.step")] == [True] * 60
    assert all(point.start_time_unix_nano <= point.time_unix_nano for point in receiver.points("ml.steps"))
    if jump != -YEAR:  # a backend that had taken the points before such a jump would take none after it
        assert receiver.steps() == 60


def test_workers_stats_from_both_sides_of_a_jump(job, start):
    script = f"""
        import multiprocessing
        from otel_framework import stats

        def work(level):
            stats.int_stat("items").add(1)
            stats.int_stat("level").set(level)

        for level, ahead in enumerate((0, {-HOUR}), 1):
            set_clock(ahead)
            train(1)
            for target, daemon in ((lambda: work(level), True), (lambda: stats.int_stat("items").add(10), False)):
                worker = multiprocessing.get_context("fork").Process(target=target, daemon=daemon)
                worker.start()
                worker.join()
    """
    job.finish(start(script))
    assert {stat["name"]: stat["value"] for stat in job.summary()["stats"]} == {"items": 22, "level": 2}


def test_the_latest_attempt_is_the_one_after_the_clock_was_set_back(job, start):
    job.finish(start("train(3)", OTEL_FRAMEWORK_RUN_ID="run"))
    job.finish(start(f"set_clock({-HOUR}); train(5)", OTEL_FRAMEWORK_RUN_ID="run"))
    assert job.summary()["steps"] == 5
