"""PaddlePaddle's Model.fit learns a sine wave, with two batches to an update."""

import numpy as np
import paddle
from paddle import nn

paddle.seed(0)
x = np.random.default_rng(0).uniform(-3, 3, (3200, 1)).astype("float32")
data = paddle.io.DataLoader(list(zip(x, np.sin(x), strict=True)), batch_size=16)

model = paddle.Model(nn.Sequential(nn.Linear(1, 64), nn.Tanh(), nn.Linear(64, 1)))
model.prepare(paddle.optimizer.Adam(0.02, parameters=model.parameters()), nn.MSELoss())
model.fit(data, epochs=3, accumulate_grad_batches=2, verbose=0)
print(f"loss {model.evaluate(data, verbose=0)['loss'][0]:.3f}")
