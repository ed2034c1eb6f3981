from pathlib import Path

import jax
import jax.numpy as jnp

NATIVE, MATMUL = "*.xplane.pb", "dot"


@jax.jit
def step(w, x):
    return w - 0.1 * jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)


def update(w, x):
    return step(w, x)


def train(pause):
    w, x = jnp.eye(256), jax.random.uniform(jax.random.key(0), (256, 256))
    for _ in range(20):
        w = update(w, x)
        pause()
    return float(w.sum())


def profile_it(work):
    with jax.profiler.trace("theirs"):
        work()
        train(bool)
    return b"jit_step" in next(Path("theirs").rglob("*.xplane.pb")).read_bytes()
