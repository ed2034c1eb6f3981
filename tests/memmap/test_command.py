import json
import signal
import sys

import pytest

from support.job import BIN
from support.suite import about


def start(job, *command, name="it", **variables):
    return job.begin([BIN / "otel-framework", "memmap", "run", "--name", name, "--", *command], variables)


def written(job):
    return json.loads((job.folder / "ut_mem_map.json").read_text())


def test_a_command_is_measured_and_unchanged(job):
    source = "import sys; b'x' * (200 << 20); print(input(), sys.argv[1:]); print('oh', file=sys.stderr); sys.exit(7)"
    process = start(job, sys.executable, "-Sc", source, "$HOME; *", "--name", CUDA_VISIBLE_DEVICES="")
    small = start(job, "sleep", "0.2", name="small")
    assert (*process.communicate("in\n"), process.returncode) == ("in ['$HOME; *', '--name']\n", "oh\n", 7)
    job.finish(small)
    tests = written(job)
    assert set(tests["it"]) == {"mem_host_peak", "time"} and tests["it"]["mem_host_peak"] == about(208)
    assert tests["small"]["mem_host_peak"] == about(0) and tests["small"]["time"] >= 0.2


def test_the_gpu_memory_of_a_grandchild_and_paddles_own_line(job, driver):
    line = "[Memory Usage (MB)] gpu 0 : Reserved = 2, Allocated = 1"
    source = f"import fake_driver, time\nwith fake_driver.holding(1024): time.sleep(0.2)\nprint({line!r})"
    process = start(job, "sh", "-c", '"$0" -c "$1"; true', sys.executable, source, FLAGS_enable_gpu_memory_usage_log=1)
    assert job.finish(process).stdout == f"{line}\n"
    assert (written(job)["it"]["mem_nvidia"], written(job)["it"]["mem_reserved"]) == (1024, 2097152)


def test_a_signal_reaches_the_command_and_ends_us_alike(job):
    process = start(job, "sh", "-c", "echo; exec sleep 600")
    process.stdout.readline()
    process.terminate()
    job.finish(process, code=-signal.SIGTERM)
    assert written(job) == {}


@pytest.mark.parametrize(("command", "code"), [("no-such-command", 127), ("/", 126)])
def test_a_command_that_cannot_start(job, command, code):
    (line,) = job.finish(start(job, command), code=code).stderr.splitlines()
    assert line.startswith(f"Error: cannot run {command!r}")


def test_a_damaged_map_is_refused_before_the_command_runs(job):
    (job.folder / "ut_mem_map.json").write_text("{")
    result = job.finish(start(job, "echo", "ran"), code=1)
    assert result.stdout == "" and "is not a memory map" in result.stderr
