import sys
from contextlib import closing

import pytest

from support.composed import HISTOGRAMS, ComposedStack
from support.job import BIN, Job, wait_until

# Its steps last until its input is closed. The arguments are the seconds of each phase.
LOOP = """
import os, select, sys, time, otel_framework
from opentelemetry import trace

if used := os.getenv("GPU_GIB"):
    from fake_cuda import GIB, gpu
    gpu.allocated = int(float(used) * GIB)
if factor := os.getenv("LOSS"):
    import torch
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
if os.getenv("TOO_LARGE"):
    trace.get_tracer("job").start_span("large", attributes={"text": "x" * 2**20}).end()

def step():
    with otel_framework.step():
        for phase, seconds in zip(("data", "forward", "collective", "checkpoint"), sys.argv[1:]):
            with otel_framework.phase(phase):
                time.sleep(float(seconds))
        if factor:
            (model(torch.ones(1)).square().sum() * float(factor)).backward()
            optimizer.step()
            optimizer.zero_grad()

for _ in range(3):
    step()
print(flush=True)
while not select.select([sys.stdin], [], [], float(os.getenv("STUCK", 0)))[0]:
    step()
"""
STUCK = {"STUCK": 3600, "OTEL_FRAMEWORK_HANG_SECONDS": 3}
JOBS = {
    "healthy": [((0.01, 0.2, 0.01), {"GPU_GIB": 8, "LOSS": 1}), ((0.01, 0.2, 0.01), {})],
    "stalled": [((0, 0.2), STUCK)],
    "waiting": [((0, 0.2), STUCK | {"OTEL_FRAMEWORK_HANG_SECONDS": 45}), ((0, 0.2), {})],
    "input-bound": [((0.2, 0.1), {})],
    "slow-rank": [((0, 0.1, 0.2), {}), ((0, 0.3, 0), {})],
    "full": [((0, 0.2), {"GPU_GIB": 15})],
    "dropping": [((0, 0.2), {"TOO_LARGE": 1})],
    "diverged": [((0, 0.2), {"LOSS": "nan"})],
    "saving": [((0, 0.1, 0, 0.2), {})],
    "faulty-gpu": [((0, 0.2), {"STUB_FAULTS": "xid48"})],
    "hot-gpu": [((0, 0.2), {"CUDA_VISIBLE_DEVICES": 1})],
    "full-disk": [((0, 0.2), {})],
    "killed": [((0, 0.2), {})],
    "finished": [((0.2, 0.1), {})],
}
ON_A_FULL_DISK = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec"]
ON_A_FULL_DISK += [
    'mkdir disk; mount -t tmpfs -o size=1m none disk; cd disk; fallocate -l 1000k ballast; exec "$@"',
    "sh",
]


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    with ComposedStack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture(params=HISTOGRAMS)
def prometheus(stack, request):
    return stack.storing[request.param]


@pytest.fixture(scope="session", autouse=True)
def troubled_jobs(stack, tmp_path_factory, gpu_variables):
    """The alert rules want a minute or two of evidence, so these jobs run while the other tests do."""
    with closing(Job(tmp_path_factory.mktemp("jobs"))) as job:
        (script := job.folder / "train.py").write_text(LOOP)
        shared = stack.collector.variables() | gpu_variables | {"OTEL_METRIC_EXPORT_INTERVAL": 2000}
        # The stub's first GPU is healthy, and at its power cap. A busy machine truly has the two ignored findings.
        shared |= {"CUDA_VISIBLE_DEVICES": 0, "OTEL_FRAMEWORK_IGNORE": "cpu_contention,slowdown"}
        shared |= {"OTEL_FRAMEWORK_DIR": job.runs}

        def start(run, rank, times, own):
            command = [BIN / "opentelemetry-instrument", sys.executable, script, *map(str, times)]
            place = {"OTEL_FRAMEWORK_RUN_ID": run, "RANK": rank, "WORLD_SIZE": len(JOBS[run])}
            return job.begin(ON_A_FULL_DISK * (run == "full-disk") + command, shared | place | own)

        started = {run: [start(run, rank, *each) for rank, each in enumerate(ranks)] for run, ranks in JOBS.items()}
        for process in (*started["killed"], *started["finished"]):
            process.stdout.readline()
        job.finish(started.pop("finished")[0])
        wait_until(lambda: stack.prometheus.steps("killed"))
        started.pop("killed")[0].kill()
        yield job, started


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_alerts.py")
