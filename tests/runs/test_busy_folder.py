"""A run folder that is read as it rotates, or that its job left at any moment."""

import random
import time

from support.job import wait_until

BUSY = {"OTEL_FRAMEWORK_STEPS": "all", "OTEL_FRAMEWORK_DIR_MIB": 1, "OTEL_METRIC_EXPORT_INTERVAL": 10}
FOR_EVER = "import time\nwhile True: train(20); time.sleep(0.005)"


def test_the_commands_work_after_sigkill(job, receiver):
    process = job.start(FOR_EVER, **BUSY)
    wait_until(lambda: list(job.runs.glob("*/*/metrics-latest.jsonl")))
    time.sleep(random.Random(0).random())
    process.kill()
    process.communicate()

    summary = job.summary()
    job.cli("report", "-o", "report.html")
    job.cli("send", "--endpoint", receiver.http)
    assert summary["status"] == "lost"
    assert "vanished" in (job.folder / "report.html").read_text()
    assert receiver.steps() == summary["steps"] > 0


def test_send_goes_on_when_the_job_rotates_a_file_away(job, receiver):
    def answer(signal):
        if len(receiver.paths) == 1:
            listed = list(job.runs.glob("*/*/traces-*"))
            wait_until(lambda: not any(file.exists() for file in listed))
        return 200

    job.start(FOR_EVER, **BUSY)
    wait_until(lambda: len(list(job.runs.glob("*/*/traces-*"))) > 2)
    receiver.answer = answer
    job.cli("send", "--endpoint", receiver.http, OTEL_EXPORTER_OTLP_TIMEOUT=600)
    assert receiver.spans("train.step")
