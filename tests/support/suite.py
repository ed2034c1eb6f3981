"""Runs pytest on a suite of a user's, in a real process."""

import json
import sys
import textwrap

import pytest

from support.job import BIN

MIB = 2**20
PREAMBLE = """
import os, subprocess, sys, time
import pytest

kept = []

def take(mib):
    return b"x" * (mib << 20)
"""


def about(mib):
    return pytest.approx(mib * MIB, abs=20 * MIB)


class Suite:
    def __init__(self, job):
        self.job, self.file = job, job.folder / "map.json"

    def write(self, source):
        (self.job.folder / "test_it.py").write_text(PREAMBLE + textwrap.dedent(source))

    def run(self, *options, code=0, launcher=False, **variables):
        prefix = [BIN / "opentelemetry-instrument"] if launcher else []
        quick = ["-p", "no:cacheprovider", "-p", "no:hypothesispytest", "-p", "no:anyio"]
        process = self.job.begin([*prefix, sys.executable, "-m", "pytest", "-q", *quick, *options], variables)
        result = self.job.finish(process, code=None)
        assert result.code == code, result.stdout + result.stderr
        assert "otel-framework: warning" not in result.stdout  # pytest captures what a test's process says
        return result

    def measure(self, source, *options, **more):
        self.write(source)
        self.result = self.run("--otel-memmap=map.json", *options, **more)
        return self.map()

    def map(self):
        return {
            name.removeprefix("test_it.py::test_"): each for name, each in json.loads(self.file.read_text()).items()
        }
