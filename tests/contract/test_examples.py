import pytest

from support.job import ROOT

EXAMPLES = {file.stem.removeprefix("train_"): file for file in sorted((ROOT / "examples").glob("train_*.py"))}


@pytest.mark.parametrize("name", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in EXAMPLES])
def test_each_example_trains_for_300_steps(job, name):
    job.run(EXAMPLES[name])
    assert job.summary()["steps"] == 300
