"""MindSpore's Model.train learns a sine wave."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops

ms.set_seed(0)
x = np.random.default_rng(0).uniform(-3, 3, (3200, 1)).astype("float32")
data = ms.dataset.NumpySlicesDataset((x, np.sin(x)), ["x", "y"]).batch(32)


class Network(nn.Cell):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Dense(2, 64), nn.Dense(64, 1)

    def construct(self, x):
        features = ops.cat((x, ops.pow(x / 3, 3)), axis=1)
        return self.out(ops.tanh(self.hidden(features)))


network = Network()
model = ms.Model(network, nn.MSELoss(), nn.Adam(network.trainable_params(), 0.02), metrics={"mse"})
model.train(3, data)
print(f"loss {model.eval(data)['mse']:.3f}")
