from contextlib import nullcontext

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


class SameBatch(IterableDataset):
    device = "cpu"

    def __iter__(self):
        batch = torch.randn(16, 32, device=self.device), torch.randint(10, (16,), device=self.device)
        while True:
            yield batch


batches = iter(DataLoader(SameBatch(), batch_size=None))
around_a_step = nullcontext


def run(steps, timed, done):
    for _ in range(steps):
        with timed("data"):
            x, y = next(batches)
        with around_a_step():
            with timed("forward"):
                loss = nn.functional.cross_entropy(model(x), y)
            with timed("backward"):
                loss.backward()
            with timed("optimizer"):
                optimizer.step()
        optimizer.zero_grad()
        done()
