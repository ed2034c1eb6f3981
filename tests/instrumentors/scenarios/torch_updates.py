"""What surrounds a PyTorch optimizer's update, and updates by hand under the compiler."""

import copy

import torch
import torch._dynamo  # every optimizer imports it, so this saves each scenario seconds
from torch.utils.checkpoint import checkpoint

from harness import digest, scenario
from torch_by_hand import in_place, through_data, train
from torch_parts import STEP, Net, batch, loader, net_and_optimizer, update, weights
from torch_parts import prepare as prepare


def in_groups(model):
    return torch.optim.SGD([{"params": layer.parameters()} for layer in model.children()], 0.1)


@scenario(steps=3, samples=6)
def a_call_for_each_group():
    model = Net()
    optimizer = in_groups(model)
    groups = optimizer.param_groups
    for (x,) in loader(3):
        model(x).sum().backward()
        for group in groups:
            optimizer.param_groups = [group]
            optimizer.step()
        optimizer.param_groups = groups
    return weights(model)


@scenario(train=[f"{STEP} optimizer optimizer optimizer"] * 3)
def a_call_for_each_weight():
    model, optimizer = net_and_optimizer()
    for _ in range(3):
        model(batch()).sum().backward()
        for weight in model.parameters():
            optimizer.param_groups[0]["params"] = [weight]
            optimizer.step()
    return weights(model)


@scenario(steps=4)
def passes_that_are_replayed_out_of_sight():
    model = Net()
    optimizer = in_groups(model)
    model(batch()).sum().backward()
    for _ in range(4):
        optimizer.step()
    return weights(model)


@scenario(train=["optimizer(forward backward forward backward)"] * 3, eval=["forward"] * 3, samples=6)
def evaluation_between_closures():
    model, optimizer = net_and_optimizer(torch.optim.LBFGS, max_iter=2)

    def closure():
        optimizer.zero_grad()
        loss = model(batch()).pow(2).mean()
        loss.backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)
        with torch.no_grad():
            score = model(torch.ones(3, 4))
    return digest(score)


@scenario(train=[STEP] * 6, eval=["forward"] * 3, samples=12)
def one_evaluation_call_now_and_then():
    model, optimizer = net_and_optimizer()
    for step in range(6):
        update(model, optimizer, batch())
        if step % 2 == 0:
            with torch.no_grad():
                score = model(batch())
    return digest(score)


@scenario(train=[f"forward backward {STEP}"] * 2)
def writes_beside_an_optimizer():
    model, optimizer = net_and_optimizer()
    average = copy.deepcopy(model)
    for index in range(4):
        model(batch()).sum().backward()
        if index % 2:
            optimizer.step()
        for weight, mean in zip(model.parameters(), average.parameters(), strict=True):
            weight.data.clamp_(-0.3, 0.3)
            mean.data.lerp_(weight.data, 0.1)
    return weights(model, average), "data" in vars(torch.Tensor)


@scenario(steps=6)
def by_hand_and_then_an_optimizer():
    first = train(through_data, steps=3)
    model, optimizer = net_and_optimizer()
    for _ in range(3):
        update(model, optimizer, batch())
    return first, weights(model), "data" in vars(torch.Tensor)


@scenario(steps=2)
def by_hand_with_reentrant_checkpointing():
    model = Net()
    for _ in range(2):
        checkpoint(model, batch().requires_grad_(), use_reentrant=True).sum().backward()
        through_data(model.parameters())
    return weights(model)


@scenario(steps=6)
def by_hand_under_the_compiler():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    @torch.compile(backend=backend)
    def step(model):
        model(batch()).sum().backward()
        in_place(list(model.parameters()))

    model = Net()
    train(through_data, torch.compile(model, backend=backend))
    for _ in range(3):
        step(model)
    torch.compile(lambda x: x.data * 2, backend=backend)(batch())
    counters = torch._dynamo.utils.counters
    return weights(model), graphs, sum(counters["graph_break"].values()), dict(counters["frames"])
