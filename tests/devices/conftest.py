import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def stub_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "nvml_stub.c", "-o", folder / "libnvidia-ml.so.1"], check=True)
    return folder


@pytest.fixture
def gpus(stub_folder, monkeypatch):
    """Jobs find the stub in place of NVIDIA's library, and can import `fake_cuda`."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub_folder))
    monkeypatch.setenv("PYTHONPATH", str(HERE))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
