import jax
from jax import numpy as jnp

state = {"weights": (jnp.ones((32, 64)), jnp.ones((64, 10)))}
x = jnp.ones((16, 32))


def loss(weights, x):
    return jax.nn.log_softmax(jax.nn.relu(x @ weights[0]) @ weights[1]).mean()


def step(weights, x):
    return jax.tree.map(lambda w, gradient: w - 0.01 * gradient, weights, jax.grad(loss)(weights, x))


def run(steps, timed, done):
    jitted = jax.jit(step)  # here, so that it is JAX's own object in a turn without telemetry
    for _ in range(steps):
        with timed("compute"):
            state["weights"] = jitted(state["weights"], x)
        done()
