"""Loops that run until stdin is closed, that run ahead of their device, or that compile again and again."""

import functools
import select
import sys
import time

import jax
import numpy as np
import optax
from flax import nnx

PROBLEM = sys.argv[1]


def augment(random):
    return np.sort(random.normal(size=(8, 100_000 if PROBLEM == "generator" else 4)))[:, :4].astype("float32")


def batches():
    random = np.random.default_rng(0)
    while not select.select([sys.stdin], [], [], 0)[0]:
        yield augment(random)


def make_update():
    @nnx.jit
    def update(model, optimizer, x):
        loss, gradients = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
        optimizer.update(model, gradients)
        return loss

    return update


def descend(rate, weights, batch):
    return weights - rate * jax.grad(lambda weights: ((batch["x"] @ weights) ** 2).mean())(weights)


model, weights = nnx.Linear(4, 1, rngs=nnx.Rngs(0)), jax.numpy.ones((4, 1))
optimizer, x = nnx.Optimizer(model, optax.sgd(0.01), wrt=nnx.Param), np.ones((8, 4), "float32")
if PROBLEM in ("generator", "debug_nans"):
    jax.config.update("jax_debug_nans", PROBLEM == "debug_nans")
    update = make_update()
    for x in batches():
        float(update(model, optimizer, x))
elif PROBLEM == "numpy":
    update, weights = jax.jit(descend), jax.numpy.ones((1024, 64))
    for _ in batches():
        weights = update(0.0, weights, {"x": jax.numpy.ones((4096, 1024))})
        np.isnan(weights)  # only waits
        np.sort(np.random.default_rng().random(1_000_000))
elif PROBLEM == "ahead":
    update, weights, x = jax.jit(descend), jax.numpy.ones((1024, 1024)), jax.numpy.ones((4096, 1024))
    for step in range(56):
        weights = update(0.0, weights, {"x": x})
        if step in (27, 52):
            weights.block_until_ready()
elif PROBLEM in ("overlapped", "in_turn"):
    update, weights, x = jax.jit(descend), jax.numpy.ones((1024, 1024)), jax.numpy.ones((2048, 1024))
    for _ in range(50):
        time.sleep(0.005)
        weights = update(0.0, weights, {"x": x})
        if PROBLEM == "in_turn":
            weights.block_until_ready()
elif PROBLEM == "nnx_anew":
    for _ in range(3):
        update = make_update()
        for _ in range(30):
            float(update(model, optimizer, x))
elif PROBLEM == "partial_anew":
    for _ in range(6):
        update = jax.jit(functools.partial(descend, 0.01))
        for _ in range(30):
            weights = update(weights, {"x": x})
else:
    update = jax.jit(descend, static_argnums=0)
    for step in range(8):
        weights = update(*((0.01, weights, {"x": x[: step + 1]}) if PROBLEM == "shape" else (step, weights, {"x": x})))
