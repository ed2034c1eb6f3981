"""A loop with anomaly detection or restarting workers, until stdin is closed, or one whose guard keeps failing."""

import select
import sys
import time

import torch

PROBLEM = sys.argv[1]


def predict(x, mode):
    return model(x) * len(mode)


def step(x, forward, mode="a"):
    optimizer.zero_grad()
    forward(x, mode).sum().backward()
    optimizer.step()


model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
torch.autograd.set_detect_anomaly(PROBLEM == "anomaly")
if PROBLEM == "guard":
    compiled = torch.compile(predict, backend="eager")
    for number in range(6):
        step(torch.ones(2, 4), compiled, f"secret{number}")
else:
    workers = {"num_workers": 1, "worker_init_fn": lambda _: time.sleep(0.4)} if PROBLEM == "workers" else {}
    loader = torch.utils.data.DataLoader(torch.ones(40, 4), 4, **workers)
    while not select.select([sys.stdin], [], [], 0)[0]:
        for x in loader:
            step(x, predict)
