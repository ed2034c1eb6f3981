"""The line behind growing memory, in real jobs."""

import pytest

KEEPS = """
    import time, tracemalloc
    kept, numbers = [], []

    def note(number):
        numbers.append(float(number))

    def remember():
        kept.append(b"x" * 2**20)

    BEFORE
    for number in until_told():
        if number < 1000:
            note(number)
            remember()
            train(1)
        time.sleep(0.02)
    print(tracemalloc.is_tracing(), tracemalloc.start.__module__, tracemalloc.get_traced_memory()[0] > 2**25)
"""
TORCH = """
    import os, time, torch
    kept = []

    class Cached(torch.utils.data.Dataset):
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            if os.environ["LEAK"] == "worker":
                kept.append(b"x" * 2**20)
            return torch.ones(4)

    def remember(output):
        kept.append(output.detach().repeat(1, 2**18))

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    for _, x in zip(until_told(), torch.utils.data.DataLoader(Cached(), num_workers=1)):
        output = model(x)
        output.sum().backward()
        optimizer.step()
        if os.environ["LEAK"] == "tensors":
            remember(output)
        time.sleep(0.03)
"""


def test_the_line_with_the_bytes_is_named_and_tracing_ends(job):
    process = job.start(KEEPS.replace("BEFORE", ""))
    finding = job.wait_for_finding("memory_growth", "were traced for")
    assert job.finish(process).stdout == "False _tracemalloc False\n"
    assert "The job keeps 1 MiB a step from remember (train.py:" in finding["message"]
    assert finding["evidence"]["traced_steps"] <= 21 and finding["stack"].endswith("in remember")


def test_a_job_that_traces_by_itself_is_left_alone(job):
    process = job.start(KEEPS.replace("BEFORE", "tracemalloc.start()"))
    seen = job.wait_for_finding("memory_growth")["evidence"]["used"]
    job.wait_for(lambda summary: summary["memory"]["host"]["resident"] > seen + 2**27)
    assert job.finish(process).stdout == "True _tracemalloc True\n"
    assert "traced" not in job.wait_for_finding("memory_growth")["message"]


@pytest.mark.torch
@pytest.mark.parametrize(
    ("leak", "words"),
    [("tensors", "The job keeps 1 tensor a step from remember (train.py:"), ("worker", "The loader workers' memory")],
)
def test_kept_tensors_and_a_workers_leak(job, leak, words):
    process = job.start(TORCH, LEAK=leak)
    assert job.wait_for_finding("memory_growth", words)["evidence"]["bytes_per_step"] == pytest.approx(2**20, 0.3)
    job.finish(process)
