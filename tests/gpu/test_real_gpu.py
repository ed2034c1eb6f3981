"""Needs an NVIDIA GPU with 4 GiB free, and fails without one: `make test-gpu`. The GPU kit skips instead."""

import importlib.util
import json
import statistics

import pytest

pytestmark = pytest.mark.usefixtures("cuda")

GIB = 2**30
LOOP = """
import json, time, torch

torch.manual_seed(0)
net = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda()
optimizer, x = torch.optim.SGD(net.parameters(), 1e-4), torch.randn(4096, 4096, device="cuda")

def learn():
    optimizer.zero_grad()
    net(x).mean().backward()
    optimizer.step()
"""


@pytest.mark.alone
def test_a_gibibyte_shows_in_all_three_layers(job):
    def layers(size):
        script = f"import torch; held = torch.ones({size}, dtype=torch.uint8, device='cuda'); train(1)"
        job.run(script, OTEL_FRAMEWORK_RUN_ID=size, CUDA_VISIBLE_DEVICES=0, CUDA_DEVICE_ORDER="PCI_BUS_ID")
        names = "ml.memory.allocated", "ml.process.gpu.memory.usage", "hw.gpu.memory.usage"
        return {name: point.value for name in names for point in job.stored().points(name, {"ml.run.id": str(size)})}

    before, after = layers(1), layers(GIB)
    assert {name: (after[name] - before[name]) / GIB for name in after} == pytest.approx(dict.fromkeys(after, 1), 0.1)
    assert len(after) == 3 or (len(after) == 2 and "a container hides its PID" in job.cli("doctor").stdout)


@pytest.mark.alone
def test_device_time_agrees_with_cuda_events(job):
    synchronised = """
def timed():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    learn()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000

print(json.dumps([timed() for _ in range(40)]))
"""
    expected = statistics.median(json.loads(job.run(LOOP + synchronised, launcher=False).stdout))
    job.run(LOOP + "for _ in range(40): learn()\ntorch.cuda.synchronize()")
    phases = job.summary()["train"]["phases"]
    assert sum(phase["device_per_step_s"] or 0 for phase in phases) == pytest.approx(expected, 0.15)


def test_a_captured_graph_gives_the_same_weights(job):
    script = """
side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    learn(), learn()
torch.cuda.current_stream().wait_stream(side)
with torch.cuda.graph(graph):
    learn()
    time.sleep(2)  # so that the background threads take their readings meanwhile
graph.replay()
print(net[0].weight.sum().item())
"""
    job.run_both(LOOP + script)


def test_running_out_records_the_readings(job):
    job.run(LOOP + "learn()\nnet[1].register_forward_hook(lambda *_: x.new_empty(2**40))\nlearn()", code=1)
    failed = job.stored().spans("train.step")[-1]
    assert failed["ml.memory.exhausted"] and failed["ml.memory.allocated"] > GIB / 4
    assert job.stored().value("torch.allocator.ooms") == 1
    (finding,) = job.summary()["findings"]
    assert (finding["phase"], finding["evidence"]["weights"]) == ("forward", 4 * 4 * 4096 * 4097)


def test_a_profile_has_the_kernels_unless_the_device_tracer_is_off(job):
    job.run(f"""{LOOP}
from otel_framework import profiler
for level in (1, 0):
    learn()
    profiler.start("logs", profiler.Options(device_tracer_level=level))
    for _ in range(3):
        learn()
    profiler.stop()
""")
    on, off = job.summary()["profiles"]
    assert (bool(on["kernels"]), off["kernels"], off["notes"]) == (True, [], [])
    assert sum(row["count"] for row in on["kernels"] if "gemm" in row["name"].lower()) >= 3 * 4


@pytest.mark.alone
def test_memory_agrees_with_pytorch_and_nvidia_smi(job):
    script = """
import subprocess
learn(), learn(), torch.cuda.synchronize()
uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
used = subprocess.check_output(["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-i", uuid])
print(json.dumps([torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), uuid, int(used) * 2**20]))
"""
    allocated, reserved, uuid, used = json.loads(job.run(LOOP + script).stdout)
    stored = job.stored()
    assert [stored.value(f"ml.memory.{name}") for name in ("allocated", "reserved")] == [allocated, reserved]
    assert stored.value("hw.gpu.memory.usage", {"hw.id": uuid}) == pytest.approx(used, abs=GIB / 16)
    assert job.summary()["findings"] == []


def test_the_signals_are_the_scripts_own_and_add_no_wait(job):
    script = """
losses, norms = [], []
torch.cuda.set_sync_debug_mode("error")
for _ in range(12):
    optimizer.zero_grad()
    (loss := net(x).square().mean()).backward()
    losses.append(loss.detach())
    norms.append(torch.stack([each.grad.norm() for each in net.parameters()]).norm())
    optimizer.step()
torch.cuda.set_sync_debug_mode("default")
print(json.dumps([torch.stack(each).tolist() for each in (losses, norms)]))
"""
    losses, norms = json.loads(job.run(LOOP + script, OTEL_FRAMEWORK_STEPS="all").stdout)
    steps = job.stored().spans("train.step")
    assert [step["ml.loss"] for step in steps] == pytest.approx(losses, 1e-5)
    assert [step["ml.gradient.norm"] for step in steps] == pytest.approx(norms, 1e-3)


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")
def test_jax(job):
    script = """
import jax, jax.numpy as jnp
step = jax.jit(lambda w: w - 0.1 * jax.grad(lambda w: (w @ w).mean())(w))
w = jnp.ones((2048, 2048))
for _ in range(20):
    w = step(w)
print(w.block_until_ready().device.platform)
"""
    if job.run(script, XLA_PYTHON_CLIENT_PREALLOCATE="false").stdout.strip() != "gpu":
        pytest.skip("this JAX does not use the GPU")
    assert job.summary()["steps"] == 20 and job.stored().value("ml.memory.allocated") >= 4 * 2048**2


@pytest.mark.alone
def test_the_overhead_on_a_small_transformer_is_measured(job, machine, record_property):
    script = """
import time, torch
layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
net, x = torch.nn.TransformerEncoder(layer, 6).cuda(), torch.randn(32, 256, 512, device="cuda")
optimizer = torch.optim.AdamW(net.parameters())
for steps in (30, 150):
    start = time.perf_counter()
    for _ in range(steps):
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
    torch.cuda.synchronize()
print((time.perf_counter() - start) / steps)
"""
    pairs = [[float(job.run(script, launcher=on).stdout) for on in (False, True)] for _ in range(2)]
    alone, traced = map(min, zip(*pairs, strict=True))
    record_property("machine", machine)
    record_property("step_seconds", alone)
    record_property("overhead_percent", round(100 * (traced / alone - 1), 2))
    assert job.summary()["steps"] == 180


@pytest.mark.alone
def test_the_memory_map_has_what_a_test_took(job):
    tests = """
import torch
def test_small(): torch.ones(1, device="cuda")
def test_large(): torch.ones(2**30, dtype=torch.uint8, device="cuda")
def test_small_again(): torch.ones(1, device="cuda")
"""
    options = "-m", "pytest", "-p", "otel_framework_pytest", "--otel-memmap=map.json"
    job.run(tests, launcher=False, python=options, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, PYTEST_ADDOPTS="")
    found = json.loads((job.folder / "map.json").read_text())
    large, small = found["train.py::test_large"], found["train.py::test_small_again"]
    assert (large["mem_reserved"], small["mem_reserved"]) == (GIB, 2**21)
    assert "mem_nvidia" not in large or large["mem_nvidia"] - small["mem_nvidia"] == pytest.approx(1024, abs=32)
