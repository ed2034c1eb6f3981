"""The run folder, and the commands that read it."""

import json
import re
import shutil

import pytest

from support.job import ROOT

FORMAT_1 = ROOT / "tests" / "data" / "format-1"
SLOW_LOADER = """
    import time
    from otel_framework import phase, step
    for index in range(20):
        with step():
            with phase("data"):
                time.sleep({wait})
            with phase("[red]\\u03bb"):
                time.sleep(0.01)
"""


@pytest.fixture
def process(job):
    """A copy of a run that the first release stored."""
    shutil.copytree(FORMAT_1, job.runs)
    (folder,) = job.runs.glob("*/*")
    return folder


def test_format_1_opens_whole(job, process, receiver):
    summary = job.summary()
    assert (summary["run_id"], summary["status"], summary["steps"], summary["samples"]) == ("sample", "failed", 12, 24)
    assert [finding["kind"] for finding in summary["findings"]] == ["crash", "input_bound"]
    assert {phase["name"] for phase in summary["train"]["phases"]} >= {"data", "forward", "backward", "optimizer"}
    assert "torch.nn.Module.__call__" in job.cli("doctor").stdout
    job.cli("send", "--endpoint", receiver.http)
    assert [span.message for span in receiver.spans()] == [span.message for span in job.stored().spans()]
    assert (receiver.steps(), len(receiver.logs())) == (12, 4)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: b"\n" + text.replace(b"\n", b"\n\n"),
        lambda text: text.rstrip(),
    ],
)
def test_files_that_an_editor_has_saved(job, process, receiver, resave):
    before, sent = job.summary(), job.cli("send", "--endpoint", receiver.http).stdout
    for file in process.glob("*.json*"):
        file.write_bytes(resave(file.read_bytes()))
    assert job.summary() == before
    assert job.cli("send", "--endpoint", receiver.http).stdout == sent


def test_a_torn_last_line_is_passed_over(job, process, receiver):
    for file in process.glob("*-000000.jsonl"):
        file.write_bytes(file.read_bytes() + file.read_bytes()[:100])
    job.cli("send", "--endpoint", receiver.http)
    assert receiver.steps() == job.summary()["steps"] == 12


def test_a_damaged_line_is_named_and_the_rest_is_sent(job, process, receiver):
    file = process / "traces-000000.jsonl"
    file.write_bytes(b"{oops\n" + file.read_bytes())
    assert "traces-000000.jsonl:1" in job.cli("send", "--endpoint", receiver.http, code=1).stderr
    assert receiver.trees()


@pytest.mark.parametrize("value", [b"\0\0", b"null", b"Infinity", b'"N/A"'])
def test_damaged_totals_fall_back_on_the_history(job, process, value):
    file = process / "metrics-latest.jsonl"
    file.write_bytes(re.sub(rb'(?<="max":)[\d.]+', value, file.read_bytes()))
    summary = job.summary()
    assert summary["steps"] == 12
    assert "damaged" in summary["notes"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "upgrade otel-framework"), ({"ending": 3}, "cannot be read"), ({"rank": "x"}, "cannot be read")],
)
def test_a_state_file_that_cannot_be_used(job, process, change, message):
    file = process / "process.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert message in job.cli("summary", code=1).stderr


def test_rotation_keeps_the_cap_the_totals_and_the_events(job):
    job.run("train(5000)", OTEL_FRAMEWORK_STEPS="all", OTEL_FRAMEWORK_DIR_MIB=1)
    stored = job.stored()
    assert sum(file.stat().st_size for file in job.runs.rglob("*.jsonl")) <= 2**20
    assert all(len(line) < 2**20 for file in job.runs.rglob("*.jsonl") for line in file.read_bytes().splitlines())
    assert (stored.steps(), len(stored.logs("ml.run.start"))) == (5000, 1)
    assert stored.spans("train.step")[-1]["ml.step.number"] == 4999
    assert stored.span_count() + job.summary()["dropped"]["folder size"] == 10_000


def test_a_run_is_named_by_id_or_folder_and_defaults_to_the_newest(job):
    job.run("train(1)", OTEL_FRAMEWORK_RUN_ID="z")
    job.run("train(2)", OTEL_FRAMEWORK_RUN_ID="a")
    assert [job.summary(*name)["steps"] for name in ([], ["z"], ["otel-runs/z/"], ["otel-runs"])] == [2, 1, 1, 2]


@pytest.mark.parametrize("command", [["summary"], ["summary", "nothing"], ["send"], ["doctor", "nothing"]])
def test_no_such_run_is_one_line(job, command):
    result = job.cli(*command, code=1)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert "no run" in result.stderr


def test_send_says_why_it_could_not(job, process, receiver):
    assert "give --endpoint" in job.cli("send", code=1).stderr
    assert "is not a URL" in job.cli("send", "--endpoint", "jaeger", code=1).stderr
    assert "refused" in job.cli("send", "--endpoint", receiver.refusing, code=1).stderr


def test_doctor_asks_the_endpoint_and_checks_the_settings(job, receiver):
    assert job.cli("doctor", **receiver.variables("grpc")).stdout.count("answers") == 3
    assert "does not answer" in job.cli("doctor", OTEL_EXPORTER_OTLP_ENDPOINT=receiver.refusing, code=1).stdout
    assert "OTEL_FRAMEWORK_STEPS" in job.cli("doctor", OTEL_FRAMEWORK_STEPS="some", code=1).stdout


def test_a_slow_loader_is_the_verdict_at_exit_and_in_the_summary(job):
    result = job.run(SLOW_LOADER.format(wait=0.03))
    assert "input_bound" in result.stderr
    assert result.stderr.splitlines()[-1].strip().startswith("Next: otel-framework summary otel-runs/")
    shown = job.cli("summary").stdout
    assert all(words in shown for words in ("input_bound", "steps/s", "p99", "[red]λ", "Try: "))
    (finding,) = job.summary()["findings"]
    assert finding.items() >= {"kind": "input_bound", "rank": 0, "phase": "data", "step": None}.items()


def test_a_slow_first_batch_is_no_finding(job):
    job.run(SLOW_LOADER.format(wait="0 if index else 0.5"))
    assert job.summary()["findings"] == []


def test_a_job_without_steps_is_told_why(job):
    result = job.run("print('hello')")
    assert "no supported framework" in result.stderr
    assert "with otel_framework.step():" in result.stderr


def test_the_jobs_text_cannot_drive_the_terminal(job):
    job.run("train(1)\nraise ValueError('\\x1b[2J[bold]')", code=1)
    assert "ValueError: \\x1b[2J[bold]" in job.cli("summary").stdout
