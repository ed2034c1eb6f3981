import mindspore as ms
from mindspore import nn, ops

model = nn.SequentialCell(nn.Dense(32, 64), nn.ReLU(), nn.Dense(64, 10))
optimizer = nn.SGD(model.trainable_params(), 0.01)
x, y = ops.ones((16, 32)), ops.zeros((16, 10))


def loss(x, y):
    return ((model(x) - y) ** 2).mean()


gradients = ms.grad(loss, None, optimizer.parameters)


# On the CPU, a PyNative gradient takes a hundred times as long, and its noise would hide any gain.
@ms.jit
def step(x, y):
    return optimizer(gradients(x, y))


def run(steps, timed, done):
    for _ in range(steps):
        with timed("compute"):
            step(x, y)
        done()
