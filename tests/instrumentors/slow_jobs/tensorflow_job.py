"""A loop with a slow `tf.data` generator or eager functions, until stdin is closed, or one that is traced again."""

import select
import sys
import time

import keras
import tensorflow as tf

PROBLEM = sys.argv[1]


def read_record():
    time.sleep(0.03 * (PROBLEM == "generator"))
    return [[1.0] * 4]


def records():
    while not select.select([sys.stdin], [], [], 0)[0]:
        yield read_record()


def update(x, weight=1.0):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(x) ** 2) * weight
    optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights, strict=True))


model, optimizer = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)]), keras.optimizers.SGD(0.01)
optimizer.build(model.weights)
tf.config.run_functions_eagerly(PROBLEM == "eager")
traced = tf.function(update)
if PROBLEM in ("generator", "eager"):
    for x in tf.data.Dataset.from_generator(records, output_signature=tf.TensorSpec((1, 4))).prefetch(1):
        traced(x)
else:
    for step in range(6):
        traced = tf.function(update) if PROBLEM == "anew" else traced
        traced(tf.ones((2, 4)), 1 / (step + 1) if PROBLEM == "number" else 1.0)
