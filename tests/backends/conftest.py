from contextlib import closing

import pytest

from support.job import Job, wait_until
from support.servers import Stack

# Its steps last until its input is closed. The arguments are the seconds of each phase.
LOOP = """
import os, select, sys, time, otel_framework
from opentelemetry import trace

if used := os.getenv("GPU_GIB"):
    from fake_cuda import GIB, gpu
    gpu.allocated = int(float(used) * GIB)
if os.getenv("TOO_LARGE"):
    trace.get_tracer("job").start_span("large", attributes={"text": "x" * 2**20}).end()

def step():
    with otel_framework.step():
        for phase, seconds in zip(("data", "forward", "collective"), sys.argv[1:]):
            with otel_framework.phase(phase):
                time.sleep(float(seconds))

for _ in range(3):
    step()
print(flush=True)
while not select.select([sys.stdin], [], [], float(os.getenv("STUCK", 0)))[0]:
    step()
"""
STUCK = {"STUCK": 3600, "OTEL_FRAMEWORK_HANG_SECONDS": 3}
JOBS = {
    "healthy": [((0.01, 0.2, 0.01), {"GPU_GIB": 8}), ((0.01, 0.2, 0.01), {})],
    "stalled": [((0, 0.2), STUCK)],
    "waiting": [((0, 0.2), STUCK | {"OTEL_FRAMEWORK_HANG_SECONDS": 45}), ((0, 0.2), {})],
    "input-bound": [((0.2, 0.1), {})],
    "slow-rank": [((0, 0.1, 0.2), {}), ((0, 0.3, 0), {})],
    "full": [((0, 0.2), {"GPU_GIB": 15})],
    "dropping": [((0, 0.2), {"TOO_LARGE": 1})],
    "killed": [((0, 0.2), {})],
    "finished": [((0.2, 0.1), {})],
}


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture(scope="session", autouse=True)
def troubled_jobs(stack, tmp_path_factory, gpu_variables):
    """The alert rules want a minute or two of evidence, so these jobs run while the other tests do."""
    with closing(Job(tmp_path_factory.mktemp("jobs"))) as job:
        (script := job.folder / "train.py").write_text(LOOP)
        shared = stack.collector.variables() | gpu_variables | {"OTEL_METRIC_EXPORT_INTERVAL": 2000}
        started = {
            run: [
                job.start(
                    script,
                    *map(str, times),
                    OTEL_FRAMEWORK_RUN_ID=run,
                    RANK=rank,
                    WORLD_SIZE=len(ranks),
                    **shared,
                    **own,
                )
                for rank, (times, own) in enumerate(ranks)
            ]
            for run, ranks in JOBS.items()
        }
        for process in (*started["killed"], *started["finished"]):
            process.stdout.readline()
        job.finish(started.pop("finished")[0])
        wait_until(lambda: stack.prometheus.steps("killed"))
        started.pop("killed")[0].kill()
        yield job, started


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_alerts.py")
