"""The `runs` verb, and folders that lack a `process.json`."""

import json
import shutil
import time

import pytest
from click.testing import CliRunner

from otel_framework.cli import main
from otel_framework.snapshot.process import Ending
from support.runs import lockstep, vanished, write_run


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("OTEL_FRAMEWORK_DIR", "OTEL_FRAMEWORK_IGNORE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "otel-runs"


def cli(*arguments, code=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_runs_and_their_attempts(runs):
    now = time.time()
    write_run(runs / "old", lockstep(1, 20, lambda *_: {"data": 0.1}), lambda rank: {"started": now - 9000})
    write_run(runs / "new", lockstep(2, 12), lambda rank: {"attempt": 1, "ending": Ending("finished", now, 0)})
    first = write_run(runs.parent / "new", lockstep(2, 5), lambda rank: vanished(5000) | {"started": now - 6000})
    for folder in list(first.iterdir()):
        shutil.move(folder, runs / "new" / f"first-{folder.name}")

    new, old = json.loads(cli("runs", "--json"))
    assert (old["run_id"], old["status"], old["steps"], old["verdict"]) == ("old", "finished", 20, "input_bound")
    told = [(each["attempt"], each["status"], each["steps"], each["verdict"]) for each in new["attempts"]]
    assert told == [(0, "lost", 5, "crash"), (1, "finished", 12, "no finding")]
    assert [line.split()[0] for line in cli("runs").splitlines()[1:5]] == ["new", "first-node-0", "node-0", "old"]
    assert json.loads(cli("runs", "new", "--json")) == json.loads(cli("runs", "otel-runs/new", "--json")) == [new]
    assert "otel-framework runs otel-runs/new" in json.loads(cli("summary", "new", "--json"))["notes"][0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: file.write_text("{oops"),
        lambda file: file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99})),
        lambda file: file.write_text(json.dumps(json.loads(file.read_text()) | {"started": 1e300})),
    ],
)
def test_a_damaged_run_is_one_row(runs, damage):
    for name in ("bad", "good"):
        write_run(runs / name, lockstep(1, 3))
    damage(runs / "bad/node-0/process.json")
    assert [(run["run_id"], run["status"]) for run in json.loads(cli("runs", "--json"))] == [
        ("good", "finished"),
        ("bad", "damaged"),
    ]
    assert "damaged" in cli("runs")


def test_no_runs(runs):
    assert json.loads(cli("runs", "--json")) == []
    assert "no run in" in cli("runs", code=1)
    assert "otel-framework runs" in cli("summary", "nothing", code=1)


def test_a_missing_process_json_is_named(runs):
    write_run(runs / "run", lockstep(2, 3))
    (runs / "run/node-1/process.json").unlink()
    assert "node-1/process.json is missing" in json.loads(cli("summary", "--json"))["notes"][0]
    (runs / "run/node-0/process.json").unlink()
    for name in ([], ["run"], ["otel-runs/run/node-0"]):
        assert "node-0/process.json is missing" in cli("summary", *name, code=1)
