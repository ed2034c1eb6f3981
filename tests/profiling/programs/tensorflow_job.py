from pathlib import Path

import keras
import tensorflow as tf

NATIVE, MATMUL = "*.xplane.pb", "MatMul"
weights, optimizer = keras.Variable(tf.eye(64)), keras.optimizers.SGD()
batches = tf.data.Dataset.from_tensor_slices(tf.random.stateless_uniform((160, 64), (0, 0))).batch(8)


@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.tanh(x @ weights)
    optimizer.apply(tape.gradient(loss, [weights]), [weights])


def train(pause):
    weights.assign(tf.eye(64))
    for x in batches:
        step(x)
        pause()
    return float(tf.reduce_sum(weights))


def profile_it(work):
    with tf.profiler.experimental.Profile("theirs"):
        work()
        train(bool)
    return b"MatMul" in next(Path("theirs").rglob("*.xplane.pb")).read_bytes()
