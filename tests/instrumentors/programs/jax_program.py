import jax
from jax._src import dispatch

PRIVATE = dispatch, "log_elapsed_time"
TREE = "compute"


def hooked():
    return jax.jit, jax.stages.Compiled.__call__, dispatch.log_elapsed_time


def train(steps):
    step, w = jax.jit(lambda w: w - 0.1 * jax.grad(lambda w: (w**2).sum())(w)), jax.numpy.ones(4)
    for _ in range(steps):
        w = step(w)
    return w.tolist()
