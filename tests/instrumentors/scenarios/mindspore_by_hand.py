"""MindSpore updates that are written by hand, and gradients that update nothing."""

import mindspore as ms
from mindspore import ops

from harness import digest, scenario
from mindspore_loops import NO_BYTECODE, TRACED, Net, batch, weights
from mindspore_loops import prepare as prepare

WRITES = (
    ops.assign_sub,
    lambda weight, change: ops.assign(weight, weight - change),
    lambda weight, change: ops.assign_add(weight, -change),
    lambda weight, change: weight.set_data(weight - change),
    lambda weight, change: weight.sub_(change),
)


def train(write, micro_batches=1):
    model = Net()
    parameters = model.trainable_params()
    gradients = ms.grad(lambda x: model(x).mean(), None, parameters)
    for _ in range(2):
        found = [gradients(batch()) for _ in range(micro_batches)]
        for weight, *parts in zip(parameters, *found, strict=True):
            write(weight, 0.01 * sum(parts))
    return weights(model)


@scenario(train=["forward backward"] * 10, samples=20)
def each_way_to_write():
    return [train(write) for write in WRITES]


@scenario(steps=2, samples=12)
def accumulation():
    return train(WRITES[0], micro_batches=3)


@scenario(train=TRACED)
def under_jit():
    model = Net()
    parameters = ms.ParameterTuple(model.trainable_params())
    gradients = ms.grad(model, None, parameters)

    @ms.jit
    def step(x):
        found = gradients(x)
        for index in range(len(parameters)):
            ops.assign_sub(parameters[index], 0.01 * found[index])
        return found[0]

    for _ in range(3):
        step(batch())
    return weights(model)


@scenario(steps=0)
def adversarial_inputs():
    x, gradient = ms.Parameter(batch(), name="x"), ms.grad(Net())
    for _ in range(3):
        ops.assign_add(x, 0.1 * gradient(x))
    return digest(x.asnumpy())


@scenario(NO_BYTECODE, steps=2)
def bytecode_capture_after_updates_by_hand():
    result, total = train(WRITES[0]), ms.Parameter(batch(), name="total")

    @ms.jit(capture_mode="bytecode")
    def add(x):
        ops.assign_add(total, x)
        total.add_(x)
        return total * 2

    return result, digest(add(batch()).asnumpy(), add(batch()).asnumpy())
