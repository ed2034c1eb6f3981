"""Files that a release wrote still open, and give the answers that the release gave."""

import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from otel_framework.cli import main
from support.job import ROOT
from support.telemetry import Stored

RELEASE = ROOT / "tests/data/092fc27"
RUNS = ["gpu-crash", "hang", "imported", "killed", "no-steps", "profiled", "slow-steps", "straggler", "workers"]
# Sentences may be reworded.
IGNORED = {"message", "advice", "notes", "reason"}
REDUCED = {
    "explained": len,
    "why_no_steps": bool,
    "new_findings": lambda lines: sorted(line.partition(":")[0] for line in lines),
}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    """A command may write into the run that it reads."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "copy"))
    for name in [name for name in os.environ if "OTEL_" in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("COLUMNS", "200")


def cli(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def expected(name):
    return json.loads((RELEASE / "expected" / f"{name}.json").read_text())


def missing(words, text):
    """`slow_step` may be shown as "Slow step"."""
    text = text.lower().replace("_", " ")
    return [word for word in words if word.lower().replace("_", " ") not in text]


def differences(then, now, path=""):
    """Keys may be added, and so may evidence where a finding had none."""
    then = {} if then is None and path.endswith(".evidence") and now else then
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{path}.{key} is gone"
            elif key not in IGNORED or path == ".exception":  # that message is the job's own
                reduce = REDUCED.get(key, lambda value: value)
                yield from differences(reduce(value), reduce(now[key]), f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif now != (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then):  # Python 3.12 sums more exactly
        yield f"{path} was {then!r}, and is {now!r}"


@pytest.mark.parametrize(
    ("name", "command"),
    [
        *((f"summary-{run}", f"summary runs/{run}") for run in RUNS),
        ("compare", "compare runs/profiled runs/gpu-crash"),
        ("pack", "memmap pack ut_mem_map.json --budget 7GiB"),
        ("pack-host", "memmap pack ut_mem_map.json --budget 80MiB --key mem_host_peak"),
        pytest.param("replay", "replay runs/profiled/calls.txt", marks=pytest.mark.torch),
    ],
)
def test_json_has_what_the_release_gave(name, command):
    assert list(differences(expected(name), json.loads(cli(*command.split(), "--json")))) == []


@pytest.mark.parametrize("run", RUNS)
def test_summary_and_report_show_each_finding_stat_and_api(run):
    then = expected(f"summary-{run}")
    wanted = [run, *(finding["kind"] for finding in then["findings"])]
    wanted += [each["name"] for each in then["stats"] + then["apis"]]
    wanted += [profile["operators"][0]["name"] for profile in then["profiles"]]
    cli("report", f"runs/{run}", "-o", "report.html")
    for text in (cli("summary", f"runs/{run}"), Path("report.html").read_text(encoding="utf-8")):
        assert missing(wanted, text) == []


@pytest.mark.parametrize("run", RUNS)
def test_doctor_shows_the_hooks_and_warnings(run):
    states = [json.loads(file.read_text()) for file in Path("runs", run).glob("*/process.json")]
    hooks = [hook for state in states for framework in state["frameworks"] for hook in framework["hooks"]]
    wanted = [run, *(hook["target"] for hook in hooks if hook["calls"])]
    wanted += [warning[:40] for state in states for warning in state["warnings"]]  # the rest may wrap
    assert missing(wanted, cli("doctor", f"runs/{run}")) == []


@pytest.mark.parametrize("run", RUNS)
def test_send_delivers_what_is_stored(run, receiver):
    cli("send", f"runs/{run}", "--endpoint", receiver.http)

    def contents(telemetry):
        spans = sorted((span.name, span.trace_id, span.span_id) for span in telemetry.spans())
        return spans, sorted(record.name for record in telemetry.logs())

    stored = Stored(RELEASE / "runs" / run)
    assert contents(receiver) == contents(stored)
    assert (receiver.steps(), receiver.steps("eval")) == (stored.steps(), stored.steps("eval"))
