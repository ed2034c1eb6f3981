"""What the PyTorch scenarios share."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from harness import digest

STEP = "forward backward optimizer"
FED = f"data {STEP}"
FIRST = f"data {FED}"  # starting a pass over the loader is a wait for data too
LAST = f"{FED} data"  # and so is the fetch that finds it empty


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.activation = nn.Linear(4, 4), nn.Linear(4, 4), functional.relu

    def forward(self, x):
        return self.second(self.activation(self.first(x))).sum(1)


def prepare():
    torch.set_num_threads(1)
    torch.manual_seed(0)


def net_and_optimizer(kind=torch.optim.SGD, **options):
    model = Net()
    return model, kind(model.parameters(), lr=0.1, **options)


def loader(batches, **options):
    return DataLoader(TensorDataset(torch.randn(2 * batches, 4)), batch_size=2, **options)


def batch():
    return torch.ones(2, 4)


def update(model, optimizer, x):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()


def weights(*models):
    return digest(*(weight for model in models for weight in model.parameters()))
