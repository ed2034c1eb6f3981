"""A process is starting, stepping, after its last step or ended."""

import pytest

from support.job import wait_until

STAGES = """
    import atexit, threading

    def loop():
        with otel_framework.phase("load"):
            input()
        train(3)
        input()

    {}
"""


@pytest.mark.parametrize(
    "run",
    [
        "atexit.register(input); loop()",
        "thread = threading.Thread(target=loop); thread.start(); thread.join(); input()",
    ],
    ids=["the script ends", "the training thread ends"],
)
def test_each_stage_shows_in_the_summary(job, run):
    process = job.start(STAGES.format(run))
    wait_until(lambda: list(job.runs.glob("*/*/process.json")))
    for stage, words in (
        ("starting", "before its first step"),
        ("stepping", ""),
        ("after_last_step", "after its last"),
    ):
        wait_until(lambda stage=stage: job.summary()["stage"] == stage)
        assert words in job.cli("summary").stdout.partition("running")[2]
        print(file=process.stdin, flush=True)
    job.finish(process)
    assert job.summary()["stage"] == "ended"
