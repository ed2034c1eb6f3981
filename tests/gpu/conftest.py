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


@pytest.fixture(scope="session")
def machine(record_testsuite_property):
    found = json.loads(subprocess.run([sys.executable, "-c", DESCRIBE], capture_output=True, check=True).stdout)
    for name, value in found.items():
        record_testsuite_property(name, value)
    return found


@pytest.fixture
def cuda(machine):
    """The GPUs' names."""
    if not machine["gpus"]:
        (pytest.skip if os.environ.get("GPU_MAY_BE_ABSENT") else pytest.fail)("PyTorch finds no CUDA GPU here")
    return machine["gpus"]
