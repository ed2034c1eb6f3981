"""PyTorch updates that are written by hand, and gradients that update nothing."""

import gc
import pickle
import weakref

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from harness import digest, scenario
from torch_parts import Net, batch, loader, weights
from torch_parts import prepare as prepare

PASSES = "forward backward"


def through_data(parameters):
    for weight in parameters:
        weight.data.add_(weight.grad, alpha=-0.01)


@torch.no_grad()
def in_place(parameters):
    for weight in parameters:
        weight -= 0.01 * weight.grad


def by_replacing_data(parameters):
    for weight in parameters:
        weight.data = weight.data - 0.01 * weight.grad


def with_foreach(parameters):
    torch._foreach_add_([weight.data for weight in parameters], [weight.grad for weight in parameters], alpha=-0.01)


def as_a_vector(parameters):
    vector = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(vector - 0.01 * torch.cat([each.grad.flatten() for each in parameters]), parameters)


def train(update, model=None, steps=3):
    model = model or Net()
    for _ in range(steps):
        model.zero_grad()
        model(batch()).sum().backward()
        update(list(model.parameters()))
    return weights(model)


@scenario(train=[PASSES] * 15, samples=30)
def each_way_to_write():
    return [train(update) for update in (in_place, by_replacing_data, with_foreach, as_a_vector, through_data)]


@scenario(steps=50, samples=100)
def many_steps():
    return train(through_data, steps=50)


@scenario(train=[f"data data {PASSES} data {PASSES}", f"data {PASSES} data {PASSES} data"], samples=8)
def accumulation_with_a_loader():
    model = Net()
    for index, (x,) in enumerate(loader(4)):
        model(x).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        if index % 2:
            through_data(model.parameters())
            model.zero_grad()
    return weights(model)


@scenario(train=["backward"] * 4)
def without_a_module():
    slope, bias = torch.ones(4, requires_grad=True), torch.zeros(1, requires_grad=True)
    for update in (in_place, through_data) * 2:
        (batch() @ slope + bias).pow(2).sum().backward()
        update([slope, bias])
        slope.grad = bias.grad = None
    return digest(slope, bias)


@scenario(train=[PASSES] * 3, eval=["forward"] * 3, samples=6)
def autograd_grad_and_evaluation():
    model = Net()
    for _ in range(3):
        gradients = torch.autograd.grad(model(batch()).sum(), list(model.parameters()))
        with torch.no_grad():
            torch._foreach_sub_(list(model.parameters()), gradients, alpha=0.01)
            model(torch.ones(5, 4))
    return weights(model)


@scenario(train=[f"{PASSES} {PASSES}"] * 3)
def two_models_on_one_batch():
    models = Net(), Net()
    for _ in range(3):
        for model in models:
            train(in_place, model, steps=1)
    return weights(*models)


@scenario(train=[PASSES] * 3)
def inside_the_backward_pass():
    model = Net()
    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(lambda weight: through_data([weight]))
    return train(len, model)


@scenario(train=[f"{PASSES} {PASSES}"] * 2)
def adversarial_training():
    model = Net()
    for _ in range(2):
        x = batch().requires_grad_()
        model(x).sum().backward()
        x.data.add_(x.grad.sign(), alpha=0.1)
        train(through_data, model, steps=1)
    return weights(model)


@scenario(steps=0)
def saliency_maps():
    model, maps = Net(), []
    saved = Net().state_dict()
    for _ in range(3):
        model.zero_grad()
        model(x := batch().requires_grad_()).sum().backward()
        maps += [x.grad, *(weight.data.norm() for weight in model.parameters())]
        model.double().float().load_state_dict(saved)
    return digest(*maps)


@scenario(steps=0)
def adversarial_inputs():
    x, matrix = batch().requires_grad_(), torch.ones(4, requires_grad=True)
    for model in (Net(), Net().requires_grad_(False), lambda x: x @ matrix):
        for update in (through_data, in_place, by_replacing_data):
            model(x).sum().backward()
            update([x])
    return digest(x)


@scenario(steps=0)
def a_model_that_writes_to_its_own_weights():
    model = nn.Embedding(4, 4, max_norm=0.5)
    for index in range(3):
        model(torch.tensor([index])).sum().backward()
    return weights(model)


@scenario(steps=0)
def checking_gradients():
    x = torch.ones(2, dtype=torch.double, requires_grad=True)
    return [torch.autograd.gradcheck(torch.sin, (x,)) for _ in range(2)]


@scenario(steps=3)
def subclasses_and_modes_see_nothing_of_ours():
    seen, getter = [], torch.Tensor.data.__get__

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append((function.__name__, function == getter))
            return function(*args, **kwargs or {})

    class Operators(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            return False  # importing it would take seconds

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    model = Net()
    with Functions():
        train(through_data, model, steps=1)
    with Operators():
        train(by_replacing_data, model, steps=1)
        train(through_data, model, steps=1)
    return seen, weights(model)


@scenario(steps=1)
def weights_are_not_held():
    gc.disable()
    model = Net()
    train(through_data, model, steps=1)
    pickled = len(pickle.dumps(model))
    torch.utils.swap_tensors(model.second.bias, nn.Parameter(torch.zeros(4)))
    storage = weakref.ref(model.second.weight.untyped_storage())
    del model
    return pickled, storage() is None
