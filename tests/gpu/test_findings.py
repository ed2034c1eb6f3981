"""Healthy jobs and planted problems on a real GPU. The steps keep an H100 busy for about 30 ms each."""

import importlib.util

import pytest

pytestmark = pytest.mark.usefixtures("cuda")
alone = pytest.mark.alone

LOOP = """
import time, torch

torch.manual_seed(0)
net = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda()
optimizer, x = torch.optim.SGD(net.parameters(), 1e-4), torch.randn(4096, 4096, device="cuda")

class Rows(torch.utils.data.Dataset):
    def __init__(self, delay):
        self.delay = delay

    def __getitem__(self, index):
        time.sleep(self.delay)
        return torch.randn(4096)

def learn(steps, after=lambda step, loss: None, delay=0, pinned=True):
    for step, row in enumerate(torch.utils.data.DataLoader(Rows(delay), sampler=range(steps), pin_memory=pinned)):
        optimizer.zero_grad()
        loss = net(x + row.cuda(non_blocking=pinned)).square().mean()
        loss.backward()
        optimizer.step()
        after(step, loss)
    loss.item()

def long_kernel(seconds):
    torch.cuda._sleep(int(seconds * 2e9))
"""
GRAPH = """
def step():
    net(x).square().mean().backward()
    optimizer.step()

side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
with torch.cuda.stream(side):
    step(), step()
torch.cuda.synchronize()
optimizer.zero_grad()
with torch.cuda.graph(graph):
    step()
for number in range(200):
    graph.replay()
    if number in (70, 160):
        torch.cuda.synchronize()
"""
JAX = """
import sys, time, jax, jax.numpy as jnp

@jax.jit
def update(w, x):
    loss, gradient = jax.value_and_grad(lambda w: ((x @ w @ w @ w @ w) ** 2).mean())(w)
    return w - 1e-6 * gradient, loss

def batches(x):
    for _ in range(120):
        time.sleep(0.02)
        yield x

w, every = jnp.eye(4096), int(sys.argv[1])
for step, x in enumerate(batches(jnp.ones((32768, 4096)))):
    w, loss = update(w, x)
    if step % every == every - 1:
        float(loss)
print(loss.block_until_ready().device.platform)
"""


def findings(job, script, **options):
    job.run(LOOP + script, **options)
    return job.summary()["findings"]


@alone
@pytest.mark.parametrize(
    "script",
    [
        "learn(100, pinned=False)",
        "learn(100, delay=0.015)",
        "x = torch.cat([x, x])\nlearn(110, lambda step, loss: step in (37, 85) and loss.item())",
        GRAPH,
    ],
    ids=["a copy that waits", "loading while the GPU works", "a loss now and then", "a graph"],
)
def test_a_healthy_job(job, script):
    assert findings(job, script) == []


@alone
def test_a_slow_loader(job):
    (finding,) = findings(job, "learn(30, delay=0.15)")
    assert (finding["kind"], finding["evidence"]["function"]) == ("input_bound", "__getitem__")
    assert "By its own clock, the device waits" in finding["message"]


@alone
def test_a_stall_on_the_gpu_and_one_on_the_host(job):
    script = """
def upload():
    time.sleep(2)

trainer = {"__name__": "trainer"}  # as in the Hugging Face Trainer, a library's own line waits
exec(compile("def log(loss):\\n    if loss.isnan(): pass", "/site-packages/trainer.py", "exec"), trainer)
learn(70, lambda step, loss: (step == 30 and long_kernel(3), step == 50 and upload(), trainer["log"](loss)))
"""
    on_the_gpu, on_the_host = findings(job, script)
    assert (on_the_gpu["step"], on_the_host["step"]) == (30, 50)
    assert "only waited" in on_the_gpu["advice"] and "unconfirmed" not in on_the_host["message"]


@alone
def test_a_kernel_that_does_not_end_for_long(job):
    script = "learn(20, lambda step, loss: (step == 10 and long_kernel(7), loss.item()))"
    process = job.start(LOOP + script, OTEL_FRAMEWORK_HANG_SECONDS=3)
    assert "waits for the device" in job.wait_for_finding("hang", "in train step 10")["advice"]
    job.finish(process)


@alone
@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")
@pytest.mark.parametrize(("every", "kinds"), [(50, []), (1, ["input_bound"])], ids=["overlapped", "in turn"])
def test_loading_in_jax(job, every, kinds):
    if job.run(JAX, str(every), XLA_PYTHON_CLIENT_PREALLOCATE="false").stdout.strip() != "gpu":
        pytest.skip("this JAX does not use the GPU")
    assert [each["kind"] for each in job.summary()["findings"]] == kinds


def test_a_leak(job):
    script = """
def keep(step, loss):
    kept.append(x.new_ones(2**20))
    time.sleep(0.02)

kept, x = [], x[:8]
learn(300, keep)
"""
    (finding,) = (each for each in findings(job, script) if each["kind"] == "memory_growth")
    assert "cuda:0 grows by 4 MiB a step" in finding["message"] and "from keep (train.py:" in finding["message"]


@pytest.mark.parametrize("steps", [60, 3000], ids=["early", "once short steps are passed over"])
def test_a_weight_that_becomes_nan(job, steps):
    script = f"""
net, x = torch.nn.Linear(4096, 1).cuda(), x[:8]
optimizer = torch.optim.SGD(net.parameters(), 1e-6)
learn({steps + 1000}, lambda step, loss: step == {steps} and net.bias.data.fill_(float("nan")))
"""
    (finding,) = (each for each in findings(job, script) if each["kind"] == "non_finite")
    assert steps <= finding["step"] < steps + 500


def test_an_index_out_of_range(job):
    script = "learn(20, lambda step, loss: x[torch.full((1,), 4090 + step, device='cuda')])"
    (finding,) = (each for each in findings(job, script, code=1) if each["kind"] == "crash")
    assert "device-side assert" in finding["message"] and "may be too late" in finding["advice"]


def test_a_limit_on_the_process(job):
    script = "torch.cuda.set_per_process_memory_fraction(0.02)\nlearn(20, lambda step, loss: x.new_empty(step * 2**26))"
    (finding,) = (each for each in findings(job, script, code=1) if each["kind"] == "crash")
    assert "memory_fraction" in finding["advice"]
