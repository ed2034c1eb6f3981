"""JAX loops, and the ways in which code looks at a jitted function."""

import contextlib
import copy
import functools
import inspect
import sys
import traceback
import weakref

import jax
import optax
from flax import linen, nnx
from flax.training.train_state import TrainState
from jax import numpy as jnp

from harness import digest, scenario

TRACED = ["compute(compile)", "compute", "compute"]


def arrays(rows=2):
    import numpy as np

    return jax.device_put(np.ones((4, 4), "float32")), jax.device_put(np.ones((rows, 4), "float32"))


def loss(w, x):
    return jnp.mean((x @ w) ** 2)


def step(w, x):
    return w - 0.1 * jax.grad(loss)(w, x)


def three_steps(call):
    w, x = arrays()
    for _ in range(3):
        w = call(w, x)
    return digest(w)


@scenario(train=TRACED, samples=0, note="time to dispatch")
def plain():
    return three_steps(jax.jit(step))


@scenario(steps=3, findings=[])
def without_jit():
    return three_steps(step)


@scenario(steps=3, findings=[])
def gradient_of_a_jitted_function():
    jitted = jax.jit(loss)
    return three_steps(lambda w, x: w - jax.grad(jitted)(w, x))


@scenario(steps=3, eval_steps=0)
def other_jitted_calls_are_no_steps():
    augment, score, jitted = jax.jit(lambda x: x * 2), jax.jit(loss), jax.jit(step)
    return three_steps(lambda w, x: (score(w, x), jitted(w, augment(x)))[1])


@scenario(steps=3)
def a_jitted_gradient_inside_a_jitted_step():
    gradient = jax.jit(jax.grad(loss))
    gradient.lower(*arrays())
    return three_steps(jax.jit(lambda w, x: w - gradient(w, x)))


@scenario(steps=3)
def ahead_of_time():
    return three_steps(jax.jit(step).lower(*arrays()).compile())


@scenario(steps=3)
def pmap():
    mapped = jax.pmap(step)
    return three_steps(lambda w, x: mapped(w[None], x[None])[0])


@scenario(steps=4)
def a_static_flag():
    @jax.jit(static_argnames="train")
    def run(w, x, train):
        return step(w, x) if train else w

    return [digest(run(*arrays(), train=train)) for train in (True, True, False, False) * 2]


@scenario(steps=2)
def a_flag_that_is_traced():
    run = jax.jit(lambda w, x, half: step(w, x) / (1 + half))
    return [digest(run(*arrays(), half)) for half in (False, True)]


@scenario(train=TRACED, eval=["forward(compile)", "forward"])
def flax_linen():
    model, (_, x) = linen.Dense(2), arrays()
    state = TrainState.create(apply_fn=model.apply, params=model.init(jax.random.key(0), x), tx=optax.adam(0.1))
    score = jax.jit(model.apply)

    @jax.jit
    def train_step(state, x):
        return state.apply_gradients(grads=jax.grad(lambda params: state.apply_fn(params, x).mean())(state.params))

    for _ in range(3):
        state = train_step(state, x)
    return digest(*[score(state.params, x) for _ in range(2)])


@scenario(train=TRACED, eval=["forward(compile)", "forward"])
def flax_nnx():
    model, (_, x) = nnx.Linear(4, 2, rngs=nnx.Rngs(0)), arrays()
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    score = nnx.jit(lambda model, x: model(x))

    @nnx.jit
    def train_step(model, optimizer, x):
        optimizer.update(model, nnx.grad(lambda model: model(x).mean())(model))

    for _ in range(3):
        train_step(model, optimizer, x)
    return digest(*[score(model, x) for _ in range(2)])


@scenario(steps=6, findings=["recompiling"])
def ever_changing_shapes():
    jitted = jax.jit(step)
    return [digest(jitted(*arrays(rows))) for rows in range(1, 7)], jitted._cache_size()


@scenario(steps=6, findings=["recompiling"])
def a_function_made_in_each_step():
    return [digest(jax.jit(lambda w, x: step(w, x))(*arrays())) for _ in range(6)]


@scenario(train=["compute(compile) checkpoint checkpoint_load"])
def checkpoint():
    import os

    from orbax.checkpoint import PyTreeCheckpointer

    PyTreeCheckpointer().save(os.path.abspath("checkpoint"), {"w": jax.jit(step)(*arrays())})
    return digest(PyTreeCheckpointer().restore(os.path.abspath("checkpoint"))["w"])


@scenario(steps=1)  # no form of the function comes round again, so they share a step
def looks_like_the_real_thing():
    class Model:
        @functools.partial(jax.jit, static_argnums=0)
        def double(self, x):
            return 2 * x

    jitted, inputs = jax.jit(step), arrays()
    jitted.mine = "attribute"
    jitted(*inputs)
    sizes = jitted._cache_size(), jitted.clear_cache(), jitted._cache_size()
    return (
        (jitted.__name__, jitted.__wrapped__ is step, str(inspect.signature(jitted)), jitted.mine, sizes),
        isinstance(jitted, jax.stages.Wrapped),
        (jitted.lower(*inputs).as_text(), str(jitted.trace(*inputs).jaxpr), jitted.eval_shape(*inputs)),
        digest(jax.export.export(jitted)(*inputs).call(*inputs), copy.deepcopy(jitted)(*inputs), Model().double(1)),
        digest(jax.vmap(jitted, (None, 0))(inputs[0], inputs[1][None])),
    )


@scenario(steps=2)
def stays_on_the_fast_path():
    traces, misses, inputs = [], [], arrays()

    def counted(x):
        traces.append(1)
        return x

    for _ in range(3):
        jax.jit(counted)(inputs[0])
    jitted = jax.jit(step)
    jitted(*inputs)
    sys.setprofile(lambda frame, *args: frame.f_code.co_name == "cache_miss" and misses.append(1))
    with jax.transfer_guard("disallow"):
        jitted(*inputs)
    sys.setprofile(None)
    return traces, misses


@scenario(steps=1)
def keeps_no_array_and_no_function():
    import gc

    w, x = arrays()
    function = functools.partial(step)
    references = weakref.ref(x), weakref.ref(function)
    jax.jit(function, donate_argnums=0)(w, x).block_until_ready()
    del x, function
    gc.collect()
    return w.is_deleted(), [reference() is None for reference in references]


@scenario("Python 3.10 puts the frame back" if sys.version_info < (3, 11) else "", steps=0)
def errors_name_the_jobs_lines():
    try:
        jax.jit(lambda w, x: jax.grad(lambda w: 1.0 if w.sum() else 0.0)(w))(*arrays())
    except jax.errors.TracerBoolConversionError as error:
        return str(error), [frame.filename for frame in traceback.extract_tb(error.__traceback__)]


@scenario(steps=4)
def a_batch_that_cannot_be_traced_is_skipped():
    jitted, (w, x) = jax.jit(step), arrays()
    for number in range(6):
        with contextlib.suppress(TypeError):
            w = jitted(w, jnp.ones((2, 5)) if number in (0, 3) else x)
        with contextlib.suppress(TypeError):
            jitted.lower(w, jnp.ones((2, 6)))
    return digest(w)


@scenario(steps=0)
def the_back_end_is_left_for_the_job_to_start():
    import time

    import otel_framework

    with otel_framework.phase("set-up"):
        time.sleep(1.5)
    jax.config.update("jax_num_cpu_devices", 3)
    return jax.device_count()


@scenario(steps=4, signals=True)
def the_loss_that_a_step_returns():
    @jax.jit
    def step(weights):
        loss, gradient = jax.value_and_grad(lambda each: (each**2).sum())(weights)
        return weights - 0.1 * gradient, loss

    weights, losses = jax.numpy.ones(3), []
    for _ in range(4):
        weights, loss = step(weights)
        losses.append(float(loss))
    return {"ml.loss": [*losses[:3], None]}  # the job lets go of the last before another call
