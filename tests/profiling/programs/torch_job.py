from pathlib import Path

import torch

NATIVE, MATMUL = "*.pt.trace.json", "aten::addmm"


def train(pause):
    torch.manual_seed(0)
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.utils.data.DataLoader(torch.rand(160, 64), batch_size=8):
        model(x).tanh().sum().backward()
        optimizer.step()
        pause()
    return model.weight.sum().item()


def profile_it(work):
    """Ours is refused from the warm-up on."""
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=1)
    with torch.profiler.profile(schedule=schedule, with_stack=True) as theirs:
        work()
        theirs.step()
        train(bool)
    theirs.export_chrome_trace("theirs.json")
    matmuls = sum(event.count for event in theirs.key_averages() if event.key == MATMUL)
    return matmuls == 20 and b"nn.Module: Linear" in Path("theirs.json").read_bytes()
