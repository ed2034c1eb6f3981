"""PaddlePaddle updates that are written by hand, and gradients that update nothing."""

import paddle

from harness import digest, scenario
from paddle_loops import Net, batch, graphs
from paddle_loops import prepare as prepare

WRITES = (
    lambda weight, change: weight.set_value(weight - change),
    lambda weight, change: weight.subtract_(change),
    lambda weight, change: weight.data.add_(-change),
    lambda weight, change: weight.copy_(weight - change, False),
    lambda weight, change: paddle.assign(weight - change, weight),
    lambda weight, change: weight.__setitem__(..., weight - change),
    lambda weight, change: setattr(weight, "data", weight - change),
)


@paddle.no_grad()
def update(weights, write=WRITES[0]):
    for weight in weights:
        write(weight, 0.01 * weight.grad)
        weight.clear_gradient()


@scenario(train=["forward backward"] * 14, samples=28)
def each_way_to_write():
    results = []
    for write in WRITES:
        model = Net()
        for _ in range(2):
            model(batch()).mean().backward()
            update(model.parameters(), write)
        results.append(digest(*model.parameters()))
    return results


@scenario(train=["backward backward"] * 3)
def accumulation_without_a_layer():
    slope = paddle.to_tensor([1.0] * 4, stop_gradient=False)
    for index in range(6):
        (batch() * slope).square().sum().backward()
        if index % 2:
            update([slope], WRITES[1])
    return digest(slope)


@scenario(steps=0)
def adversarial_inputs_and_loading():
    model, x = Net(), batch()
    x.stop_gradient = False
    for _ in range(3):
        model(x).mean().backward()
        update([x])
        model.set_state_dict(Net().state_dict())
    return digest(x)


@scenario(steps=2)
def sot_after_updates_by_hand():
    model = Net()
    for _ in range(2):
        model(batch()).mean().backward()
        update(model.parameters())
    run = paddle.jit.to_static(lambda x: (x * 2).add_(x).data, full_graph=False)
    return digest(run(batch())), graphs()


@scenario(steps=3)
def a_call_for_each_group():
    model = Net()
    optimizer = paddle.optimizer.SGD(0.1, [{"params": layer.parameters()} for layer in model.children()])
    groups = optimizer._param_groups
    for _ in range(3):
        model(batch()).mean().backward()
        for group in groups:
            optimizer._param_groups = [group]
            optimizer.step()
    return digest(*model.parameters())
