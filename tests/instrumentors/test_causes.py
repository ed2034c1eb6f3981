"""Slow jobs on each real framework, whose finding must name the cause."""

import re
from pathlib import Path

import pytest

from otel_framework.findings import sampled
from otel_framework.runs.reader import find_run, read_run

JOBS = Path(__file__).with_name("slow_jobs")


def cases(*rows):
    return [pytest.param(*row, marks=getattr(pytest.mark, row[0]), id=f"{row[0]}-{row[1]}") for row in rows]


@pytest.mark.parametrize(
    ("framework", "problem", "kind", "words"),
    cases(
        ("keras", "callback", "slow_code", "plot_samples (keras_job.py:"),
        ("keras", "dataset", "input_bound", "__getitem__ (keras_job.py:"),
        ("keras", "eager", "debug_mode", "Keras's eager execution"),
        ("jax", "generator", "input_bound", "augment (jax_job.py:"),
        ("jax", "debug_nans", "debug_mode", "jax_debug_nans"),
        ("tensorflow", "generator", "input_bound", "read_record (tensorflow_job.py:"),
        ("tensorflow", "eager", "debug_mode", "Eager execution of tf.function"),
        ("torch", "anomaly", "debug_mode", "anomaly detection"),
        ("torch", "workers", "worker_startup", "started anew"),
        ("paddle", "worker", "input_bound", "__getitem__ (paddle_job.py:"),
        ("paddle", "check_nan", "debug_mode", "FLAGS_check_nan_inf"),
        ("mindspore", "thread", "input_bound", "__getitem__ (mindspore_job.py:"),
        ("mindspore", "workers", "input_bound", "__getitem__ (mindspore_job.py:"),
    ),
)
def test_a_running_job(job, framework, problem, kind, words):
    process = job.start(JOBS / f"{framework}_job.py", problem)
    assert job.wait_for_finding(kind, words)["advice"]
    job.finish(process)


@pytest.mark.jax
def test_reading_a_loss_now_and_then_is_no_finding(job):
    job.run(JOBS / "jax_job.py", "ahead")
    summary = job.summary()
    assert {each["kind"] for each in summary["findings"]}.isdisjoint({"slow_step", "slow_code", "slowdown"})
    assert summary["asynchronous"] == "JAX"
    assert any("earlier steps had queued, inside <module>" in each for each in summary["explained"])


@pytest.mark.jax
@pytest.mark.parametrize(("problem", "is_starved"), [("overlapped", False), ("in_turn", True)])
def test_whether_the_device_runs_out_of_work_is_seen(job, problem, is_starved):
    job.run(JOBS / "jax_job.py", problem)
    (jax,) = read_run(find_run(None, job.runs)).processes[0].snapshot.frameworks
    assert (jax.starved_share > 0.5) == is_starved


@pytest.mark.jax
def test_numpy_that_waits_for_jax_is_told_from_numpy_that_works(job):
    process = job.start(JOBS / "jax_job.py", "numpy")
    job.wait_for(lambda summary: summary["stack_samples"] > 60)
    job.finish(process)
    stacks = sampled.stacks(read_run(find_run(None, job.runs)).processes[0].snapshot)
    for call, waits in (("numpy.isnan", True), ("numpy.sort", False)):
        inside = [each for each in stacks if each.call and sampled.name(each.call) == call]
        assert sampled.total(each for each in inside if each.tensors == waits) > sampled.total(inside) / 2


@pytest.mark.parametrize(
    ("framework", "problem", "words", "line"),
    cases(
        ("tensorflow", "number", "The argument `weight`, a Python float, changed (1.0, then 0.5)", "traced(tf.ones"),
        ("tensorflow", "anew", "The function was made anew, with the same shapes", "traced(tf.ones"),
        ("jax", "nnx_anew", "The function was made anew, with the same shapes", "@nnx.jit"),
        ("jax", "partial_anew", "The function was made anew, with the same shapes", "jax.jit(functools.partial"),
        ("jax", "shape", "The argument `batch['x']` changed (float32[1, 4], then float32[2, 4])", "weights = update"),
        ("jax", "number", "The argument `rate`, a Python int, changed (0, then 1)", "weights = update"),
        ("torch", "guard", "mode == ...", "forward(x, mode)"),
        ("paddle", "shape", "The argument `x` changed (float32[1, 4], then float32[2, 4])", "forward(x)"),
        ("mindspore", "shape", "The argument `x` changed (float32[1, 4], then float32[2, 4])", "compiled(mindspore"),
    ),
)
def test_what_made_a_function_compile_again(job, framework, problem, words, line):
    job.run(program := JOBS / f"{framework}_job.py", problem)
    (finding,) = (each for each in job.summary()["findings"] if each["kind"] == "recompiling")
    assert words in finding["message"] and "secret" not in finding["message"]
    number = int(re.search(rf"inside \S+ \({program.name}:(\d+)\)", finding["message"])[1])
    assert line in program.read_text().splitlines()[number - 1]
