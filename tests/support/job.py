"""Runs a script in a real process, under the launcher or without it, and reads what it left behind."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from support.telemetry import Stored

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]
WARNING = "otel-framework: warning: "
FIXED = {"COLUMNS": "200", "OMP_NUM_THREADS": "1"}  # tests run side by side, where spinning threads are slow
TIMEOUT = 600  # seconds; only for a test that would otherwise hang

STEPS = """
import otel_framework

def train(steps):
    for _ in range(steps):
        with otel_framework.step(), otel_framework.phase("forward"):
            pass
"""


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def warnings(self):
        return [line.partition(WARNING)[2] for line in self.stderr.splitlines() if WARNING in line]


def lasting_kinds(summary):
    """Of its findings. A busy machine can make any step a slow one."""
    return [finding["kind"] for finding in summary["findings"] if finding["kind"] != "slow_step"]


def python_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def wait_until(condition, timeout=TIMEOUT / 10):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Job:
    """A working folder. Scripts that are given as text can call `train(steps)`, which needs no framework."""

    def __init__(self, folder):
        self.folder = folder
        self.runs = folder / "otel-runs"
        self._started = []

    def start(self, script, *arguments, launcher=True, python=(), **variables):
        if isinstance(script, str):
            source, script = textwrap.dedent(script), self.folder / "train.py"
            script.write_text(STEPS + source if "train(" in source else source)
        prefix = [BIN / "opentelemetry-instrument", *(() if launcher is True else launcher)] if launcher else []
        return self.begin([*prefix, sys.executable, *python, script, *arguments], variables)

    def begin(self, command, variables):
        inherited = {name: value for name, value in os.environ.items() if "OTEL_" not in name}
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env=inherited | FIXED | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def finish(self, process, *, code=0, warnings=0):
        """An error that the product swallowed shows as a warning, and so fails the test."""
        stdout, stderr = process.communicate(timeout=TIMEOUT)
        result = Result(process.returncode, stdout, stderr)
        assert code in (None, result.code), stderr
        assert warnings in (None, len(result.warnings)), stderr
        return result

    def run(self, *command, code=0, warnings=0, **options):
        return self.finish(self.start(*command, **options), code=code, warnings=warnings)

    def run_both(self, *command, code=0, **options):
        """The run under the launcher, once it is known to print and end as the run without it does."""
        alone = self.run(*command, code=code, launcher=False, **options)
        traced = self.run(*command, code=code, **options)
        assert (traced.code, traced.stdout) == (alone.code, alone.stdout)
        assert traced.stderr.count("Warning") == alone.stderr.count("Warning"), traced.stderr
        return traced

    def cli(self, *arguments, code=0, **variables):
        result = self.finish(self.begin([BIN / "otel-framework", *arguments], variables), code=code)
        assert "Traceback" not in result.stderr
        return result

    def summary(self, *run):
        return json.loads(self.cli("summary", *run, "--json").stdout)

    def stored(self):
        return Stored(self.runs)

    def close(self):
        for process in self._started:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.communicate()
