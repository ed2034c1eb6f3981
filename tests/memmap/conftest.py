import pytest

from support.suite import Suite


@pytest.fixture
def suite(job):
    return Suite(job)


@pytest.fixture
def driver(gpus, tmp_path, monkeypatch):
    """The stub lists what `fake_driver` says, and no stranger."""
    (tmp_path / "on-gpus").mkdir()
    monkeypatch.setenv("STUB_PROCESSES", str(tmp_path / "on-gpus"))
