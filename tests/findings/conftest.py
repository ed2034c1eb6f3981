import pytest

from otel_framework.analysis.summary import summarize
from otel_framework.runs.reader import read_run
from support.runs import write_run


@pytest.fixture
def judge(tmp_path):
    return lambda ranks, fields=lambda rank: {}: summarize(read_run(write_run(tmp_path / "run", ranks, fields)))
