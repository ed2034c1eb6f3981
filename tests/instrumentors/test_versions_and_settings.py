"""What the contract cannot say of every instrumentor alike."""

import pytest

ACCUMULATING = """
    import jax
    gradient = jax.jit(jax.grad(lambda w: (w**2).sum()))

    @jax.jit
    def apply(w, one, other):
        return w - 0.1 * (one + other)

    w = jax.numpy.ones(4)
    for _ in range(3):
        w = apply(w, gradient(w), gradient(w))
"""


@pytest.mark.jax
def test_a_setting_names_the_function_that_ends_a_step(job):
    job.run(ACCUMULATING, OTEL_FRAMEWORK_STEP_FUNCTION="other, apply")
    assert job.stored().trees()[1:] == ["compute compute optimizer"] * 2
    assert job.summary()["steps"] == 3


@pytest.mark.jax
def test_a_job_whose_compiled_calls_train_nothing_is_told_of_the_setting(job):
    assert "OTEL_FRAMEWORK_STEP_FUNCTION" in job.run(ACCUMULATING, OTEL_FRAMEWORK_STEP_FUNCTION="typo").stderr


@pytest.mark.jax
def test_a_job_killed_inside_a_compiled_call_knows_its_step(job):
    script = """
        import os, time, jax
        def linger(w):
            time.sleep(2.5)
            os.kill(os.getpid(), 9)
        step = jax.jit(lambda w: linger(w) if len(w) > 1 else jax.grad(sum)(w))
        for size in (1, 1, 1, 2):
            step(jax.numpy.ones(size))
    """
    job.run(script, code=-9)
    summary = job.summary()
    assert (summary["steps"], summary["position"]) == (3, {"kind": "train", "number": 3, "phase": "compile"})


def test_a_version_that_the_adapter_cannot_use_is_left_alone(job):
    (job.folder / "keras.py").write_text("__version__ = '1.0'")
    result = job.run("import keras\nprint('done')")
    assert result.stdout == "done\n"
    assert "not as expected in this version" in result.stderr
    assert "version 1.0" in job.cli("doctor").stdout
