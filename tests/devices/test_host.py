"""The process's own memory and CPU time, and steady growth."""

import random

import psutil
import pytest

from otel_framework.analysis.growth import find_growth
from otel_framework.devices.host import available_memory
from otel_framework.devices.trend import Trend
from support.job import wait_until

MIB = 2**20


def test_kept_steps_carry_their_memory_and_a_leak_is_found(job):
    job.run("kept = []\nfor _ in range(120):\n    kept.append(b'x' * 2**22)\n    train(1)")
    steps = job.stored().spans("train.step")
    assert [step["ml.process.memory.change"] / MIB for step in steps[3:10]] == pytest.approx([4] * 7, abs=3)
    assert steps[-1]["process.memory.usage"] - steps[0]["process.memory.usage"] > 400 * MIB
    (finding,) = job.summary()["findings"]
    assert (finding["kind"], finding["evidence"]["bytes_per_step"]) == ("memory_growth", pytest.approx(4 * MIB, 0.1))
    assert 0 < finding["evidence"]["steps_left"] < psutil.virtual_memory().total / (3.6 * MIB)
    assert [event["ml.finding.kind"] for event in job.stored().logs("ml.finding")] == ["memory_growth"]


def test_running_out_records_the_readings_on_the_failing_step(job):
    job.run("train(3)\nwith otel_framework.step():\n    held = b'x' * 2**27\n    bytearray(2**60)", code=1)
    *_, before, failed = job.stored().spans("train.step")
    assert (failed["ml.step.number"], failed["ml.memory.exhausted"]) == (3, True)
    assert failed["process.memory.usage"] - before["process.memory.usage"] > 120 * MIB
    assert "smaller batches" in job.summary()["findings"][0]["advice"]


def test_workers_are_counted_in_but_not_the_pages_that_they_share(job):
    script = """
        import multiprocessing, time

        def work(ready):
            own = b"y" * 2**26
            while time.process_time() < 0.3:
                pass
            ready.wait()
            time.sleep(600)

        shared, context = b"x" * 2**28, multiprocessing.get_context("fork")
        ready = context.Barrier(3)
        for _ in range(2):
            context.Process(target=work, args=(ready,), daemon=True).start()
        ready.wait()
        train(1)
        input()
    """
    process, workers = job.start(script, OTEL_METRIC_EXPORT_INTERVAL=200), {"ml.process.part": "workers"}
    wait_until(lambda: job.stored().points("process.memory.usage", workers))
    stored = job.stored()
    assert 128 * MIB < stored.value("process.memory.usage", workers) < 256 * MIB
    assert stored.value("process.memory.usage", {"ml.process.part": "main"}) > 256 * MIB
    assert stored.total("process.cpu.time", workers) > 0.5
    process.stdin.write("\n")
    job.finish(process)


def growth(mebibytes, steps):
    trend, noise = Trend(), random.Random(0)
    for step in range(1, steps + 1, 1 + steps // 2000):
        trend.add(step, "host", int((1000 + mebibytes(step) + noise.uniform(0, 5)) * MIB))
    assert len(trend.points["host"]) < 130
    found = find_growth({"trend": trend.points, "host": {"limit": 10_000 * MIB}})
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


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/job/task", "job", {"memory.max": 100, "memory.current": 70, "task/memory.max": "max"}),
        ("7:memory:/docker/abc", "memory", {"memory.limit_in_bytes": 100, "memory.usage_in_bytes": 70}),
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limit_bounds_the_room(tmp_path, line, folder, files):
    prefix = "total_" * (folder == "memory")
    files = files | {"memory.stat": f"anon 9\n{prefix}active_file 5\n{prefix}inactive_file 15"}
    for name, content in {
        "proc/self/cgroup": line,
        **{f"sys/fs/cgroup/{folder}/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert available_memory(tmp_path) == 50
