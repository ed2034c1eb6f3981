import torch

PRIVATE = torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"
TREE = "data forward backward optimizer"


def hooked():
    return torch.nn.Module.__call__, torch.autograd.backward, torch.save


def train(steps):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.utils.data.DataLoader(torch.ones(2 * steps, 4), batch_size=2):
        model(x).sum().backward()
        optimizer.step()
    return model.weight.tolist()
