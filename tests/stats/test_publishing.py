"""Stats as metrics, from real processes."""

import math
import tempfile
from pathlib import Path

import pytest

from support.job import wait_until

THREADS = """
import sys, threading
from otel_framework import stats

sys.setswitchinterval(1e-6)

def work():
    for _ in range(20_000):
        stats.int_stat("queue.depth", "{item}", "Waiting.").add(3)
        stats.int_stat("queue.depth").sub(1)
        stats.float_stat("seconds", monotonic=True).add(0.25)

threads = [threading.Thread(target=work) for _ in range(8)]
[each.start() for each in threads], [each.join() for each in threads]
print(stats.get_int_stats(), stats.get_float_stats())
"""


def test_eight_threads_give_the_exact_total_in_python_and_over_otlp(job, receiver):
    traced = job.run(THREADS, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.http)
    assert traced.stdout == "{'queue.depth': 320000} {'seconds': 40000.0}\n"
    assert (receiver.value("queue.depth"), receiver.value("seconds")) == (320_000, 40_000)
    depth, seconds = receiver.metric("queue.depth"), receiver.metric("seconds")
    assert (depth.unit, depth.description) == ("{item}", "Waiting.")
    assert (depth.sum.is_monotonic, seconds.sum.is_monotonic) == (False, True)
    assert "queue.depth  320,000 item" in job.cli("summary").stdout


def test_without_the_launcher_they_are_silent(job):
    script = """
        import sys, threading
        from otel_framework import stats

        for index in range(3000):
            stats.int_stat(f"stat{index}").add(1)
        print(len(sys._current_frames()), [name for name in sys.modules if name.startswith("opentelemetry")])
    """
    alone = job.run(script, launcher=False)
    assert (alone.stdout, alone.stderr, job.runs.exists()) == ("1 []\n", "", False)

    assert "over 2,000 stats" in job.run(script, warnings=1).warnings[0]
    summary = job.summary()
    assert (len(summary["stats"]), summary["dropped"]) == (2000, {"stats": 1000})


def test_those_from_before_instrument_are_published(job):
    job.run("import otel_framework as o; o.stats.int_stat('early').add(2); o.instrument()", launcher=False)
    assert job.stored().value("early") == 2


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_odd_values_poison_no_batch_and_leave_no_stale_value(job, receiver, protocol):
    script = """
        import math
        from otel_framework import stats

        held = [7]
        stats.int_stat("called", callback=lambda: held[0])
        stats.float_stat("loss", peak=True).set(-0.5)
        restarted = stats.int_stat("restarted", monotonic=True)
        restarted.add(9)
        input()
        held.clear()
        restarted.reset()
        stats.float_stat("loss").set(math.nan)
        stats.float_stat("norm").set(-math.inf)
        stats.int_stat("wide", attributes={"text": "\\udc80", "number": 2**70}).set(2**64 - 1)
        stats.int_stat("vast").set(10**400)
        train(2)
    """
    export = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.http, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    process = job.start(script, OTEL_METRIC_EXPORT_INTERVAL=100, **export)
    (before,) = wait_until(lambda: receiver.points("restarted"))
    assert [receiver.value(name) for name in ("called", "loss", "restarted")] == [7, -0.5, 9]
    process.stdin.write("\n")
    assert "the callback of <int stat called> failed" in job.finish(process, warnings=1).warnings[0]

    for found in (receiver, job.stored()):
        assert math.isnan(found.value("loss")) and math.isnan(found.value("called"))
        assert [found.value(name) for name in ("norm", "wide", "vast")] == [-math.inf, 2.0**64, math.inf]
        assert (found.value("loss.peak"), found.steps()) == (-0.5, 2)
        (after,) = found.points("restarted")
        assert after.value == 0 and after.start_time_unix_nano > before.start_time_unix_nano
    assert {stat["name"]: stat["value"] for stat in job.summary()["stats"]}["loss"] == "nan"


def test_a_callback_that_blocks_holds_up_nothing_else(job):
    script = """
        import time

        otel_framework.stats.int_stat("stuck", callback=lambda: time.sleep(600))
        otel_framework.stats.int_stat("plain").add(2)
        train(20)
        time.sleep(1)
    """
    assert "<int stat stuck> has not returned" in job.run(script, warnings=1).warnings[0]
    summary = job.summary()
    assert (summary["status"], summary["steps"]) == ("finished", 20)
    assert [(stat["name"], stat["value"]) for stat in summary["stats"]] == [("plain", 2)]


def test_a_reset_clears_what_workers_had_added_and_theirs_only_their_own(job):
    script = """
        import multiprocessing
        from otel_framework import stats

        done = stats.int_stat("done")

        def work(_):
            done.add(1)

        with multiprocessing.get_context("fork").Pool(3, done.reset) as pool:
            for epoch in range(3):
                done.reset()
                pool.map(work, range(100))
    """
    job.run(script)
    assert job.stored().value("done") == 100


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_updates_of_workers_arrive_once(job, receiver, method):
    script = """
        import multiprocessing, sys
        from concurrent.futures import ProcessPoolExecutor
        from otel_framework import stats

        done = stats.int_stat("done", monotonic=True)

        def work(size):
            done.add(1)
            stats.int_stat("latest", peak=True).set(size)

        if __name__ == "__main__":
            done.add(1000)
            stats.int_stat("own", callback=lambda: 5)
            context = multiprocessing.get_context(sys.argv[1])
            for sizes in (range(50), [3] * 50):
                with context.Pool(2) as pool:  # ends its workers with SIGTERM
                    pool.map(work, sizes)
            with ProcessPoolExecutor(2, context) as pool:
                [each.result() for each in [pool.submit(done.add, 10) for _ in range(20)]]
            print(done.get())
    """
    with tempfile.TemporaryDirectory() as temporary:  # short enough for the fork server's socket
        traced = job.run(script, method, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.http, TMPDIR=temporary)
        assert [list(folder.iterdir()) for folder in Path(temporary).glob("otel-framework-*")] == [[]]
    assert traced.stdout == "1000\n"
    for found in (receiver, job.stored()):
        assert [found.total(name) for name in ("done", "own", "latest", "latest.peak")] == [1300, 5, 3, 49]
    assert {stat["name"]: stat["value"] for stat in job.summary()["stats"]}["done"] == 1300


@pytest.mark.torch
def test_persistent_loader_workers_lose_nothing(job):
    script = """
        import torch
        from otel_framework import stats

        class Counted(torch.utils.data.Dataset):
            def __len__(self):
                return 20

            def __getitem__(self, index):
                stats.int_stat("decoded", "By").add(1024)
                return torch.ones(1)

        loader = torch.utils.data.DataLoader(Counted(), 2, num_workers=2, persistent_workers=True)
        for epoch in range(3):
            for batch in loader:
                train(1)
    """
    job.run(script)
    assert job.stored().value("decoded") == 60 * 1024
    assert "decoded  60 KiB" in job.cli("summary").stdout
