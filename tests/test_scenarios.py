"""Every scenario gives the same result with and without the launcher, and is recorded as it says."""

import ast
import json
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest

from support.job import Job
from support.telemetry import Stored

SCENARIOS = Path(__file__).with_name("scenarios")


def collect():
    for file in sorted(SCENARIOS.glob("*_*.py")):
        marks = [getattr(pytest.mark, file.stem.partition("_")[0]), pytest.mark.xdist_group(file.stem)]
        for node in ast.parse(file.read_text()).body:
            if any(ast.unparse(each).startswith("scenario(") for each in getattr(node, "decorator_list", ())):
                yield pytest.param(file.stem, node.name, marks=marks)


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    @cache
    def run(module, launcher):
        with closing(Job(tmp_path_factory.mktemp(module))) as job:
            process = job.start(SCENARIOS / "harness.py", module, launcher=launcher, OTEL_FRAMEWORK_STEPS="all")
            try:
                job.finish(process)
            except AssertionError as error:
                return error  # or each of the module's tests would run it again
            return job.folder

    def get(module, launcher):
        if isinstance(found := run(module, launcher), AssertionError):
            raise found
        return found

    return get


@pytest.mark.parametrize(("module", "name"), list(collect()))
def test_scenario(module, name, folder_of):
    alone, traced = (json.loads((folder_of(module, on) / f"{name}.json").read_text()) for on in (False, True))
    if "skip" in alone:
        pytest.skip(alone["skip"])
    assert "error" not in alone["outcome"], alone["outcome"]["error"]
    assert traced["outcome"] == alone["outcome"]

    stored = Stored(*folder_of(module, True).glob(f"otel-runs/*/*-{traced['pid']}-????"))
    recorded = {
        "train": stored.trees("train.step"),
        "eval": stored.trees("eval.step"),
        "steps": stored.steps("train"),
        "eval_steps": stored.steps("eval"),
        "samples": stored.total("ml.samples", {"ml.step.kind": "train"}),
        "loose": [span.name for span in stored.spans() if not span.parent_span_id and not span.name.endswith(".step")],
    }
    expected = traced["expected"]
    if "train" in expected:
        expected = {"steps": len(expected["train"]), "eval_steps": len(expected.get("eval", ()))} | expected
    assert {key: recorded[key] for key in expected} == expected
