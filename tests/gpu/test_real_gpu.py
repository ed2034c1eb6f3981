"""Needs an NVIDIA GPU with 4 GiB free, and fails without one: `make test-gpu`."""

import json
import statistics

import pytest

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


def test_a_gibibyte_shows_in_all_three_layers(job):
    def layers(size):
        script = f"import torch; held = torch.ones({size}, dtype=torch.uint8, device='cuda'); train(1)"
        job.run(script, OTEL_FRAMEWORK_RUN_ID=size, CUDA_VISIBLE_DEVICES=0, CUDA_DEVICE_ORDER="PCI_BUS_ID")
        names = "ml.memory.allocated", "ml.process.gpu.memory.usage", "hw.gpu.memory.usage"
        return {name: point.value for name in names for point in job.stored().points(name, {"ml.run.id": str(size)})}

    before, after = layers(1), layers(GIB)
    assert {name: (after[name] - before[name]) / GIB for name in after} == pytest.approx(dict.fromkeys(after, 1), 0.1)
    assert len(after) == 3 or (len(after) == 2 and "a container hides its PID" in job.cli("doctor").stdout)


def test_device_time_agrees_with_a_synchronised_measurement(job):
    synchronised = """
def timed():
    torch.cuda.synchronize()
    start = time.perf_counter()
    learn()
    torch.cuda.synchronize()
    return time.perf_counter() - start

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
