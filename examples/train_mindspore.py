"""MindSpore's Model.train learns a sine wave, in graph mode."""

import mindspore as ms
import numpy as np
from mindspore import nn

ms.set_context(mode=ms.GRAPH_MODE)
ms.set_seed(0)
x = np.random.default_rng(0).uniform(-3, 3, (3200, 1)).astype("float32")
data = ms.dataset.NumpySlicesDataset((x, np.sin(x)), ["x", "y"]).batch(32)

network = nn.SequentialCell(nn.Dense(1, 64), nn.Tanh(), nn.Dense(64, 1))
model = ms.Model(network, nn.MSELoss(), nn.Adam(network.trainable_params(), 0.02), metrics={"mse"})
model.train(3, data)
print(f"loss {model.eval(data)['mse']:.3f}")
