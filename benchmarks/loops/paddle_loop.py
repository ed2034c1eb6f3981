import paddle
from paddle import nn

model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
x, y = paddle.ones([16, 32]), paddle.zeros([16], "int64")


def run(steps, timed, done):
    for _ in range(steps):
        with timed("forward"):
            loss = nn.functional.cross_entropy(model(x), y)
        with timed("backward"):
            loss.backward()
        with timed("optimizer"):
            optimizer.step()
        optimizer.clear_grad()
        done()
