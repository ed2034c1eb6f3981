import mindspore as ms
from mindspore import nn, ops

model = nn.SequentialCell(nn.Dense(32, 64), nn.ReLU(), nn.Dense(64, 10))
optimizer = nn.SGD(model.trainable_params(), 0.01)
x, y = ops.ones((16, 32)), ops.zeros(16, ms.int32)
gradients = ms.grad(lambda x, y: ops.cross_entropy(model(x), y), None, optimizer.parameters)


def run(steps, timed, done):
    for _ in range(steps):
        with timed("backward"):  # one call makes both passes
            found = gradients(x, y)
        with timed("optimizer"):
            optimizer(found)
        done()
