import fcntl
import json
import os
import subprocess
import sys

import pytest

DESCRIBE = """
import json, torch
names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
print(json.dumps({"torch": torch.__version__, "gpus": names}))
"""


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: its times or memory figures need the GPU to itself")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: bool(item.get_closest_marker("alone")))


@pytest.fixture(scope="session")
def machine():
    return json.loads(subprocess.run([sys.executable, "-c", DESCRIBE], capture_output=True, check=True).stdout)


@pytest.fixture
def cuda(machine, request):
    """The GPUs' names. Tests that run side by side share the GPU, or take turns if they are marked `alone`."""
    if not machine["gpus"]:
        (pytest.skip if os.environ.get("GPU_MAY_BE_ABSENT") else pytest.fail)("PyTorch finds no CUDA GPU here")
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield machine["gpus"]
