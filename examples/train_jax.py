"""Flax NNX and Optax learn a sine wave."""

import numpy as np
import optax
from flax import nnx

rngs, random = nnx.Rngs(0), np.random.default_rng(0)
model = nnx.Sequential(nnx.Linear(1, 64, rngs=rngs), nnx.tanh, nnx.Linear(64, 1, rngs=rngs))
optimizer = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param)


@nnx.jit
def train_step(model, optimizer, x, y):
    loss, gradients = nnx.value_and_grad(lambda model: ((model(x) - y) ** 2).mean())(model)
    optimizer.update(model, gradients)
    return loss


for step in range(300):
    x = random.uniform(-3, 3, (32, 1))
    loss = train_step(model, optimizer, x, np.sin(x))
    if step % 100 == 99:
        print(f"step {step}: loss {loss:.3f}")
