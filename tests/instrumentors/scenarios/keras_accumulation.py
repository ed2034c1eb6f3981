"""`gradient_accumulation_steps` on each back end."""

import keras

from harness import scenario
from keras_fit import QUIET, X, Y, compiled, weights
from keras_fit import prepare as prepare


def accumulating(every):
    return keras.optimizers.SGD(gradient_accumulation_steps=every)


@scenario(steps=5, eval_steps=4, samples=20)
def across_epochs_and_validation():
    model = compiled(accumulating(2))
    model.fit(X, Y, epochs=2, validation_data=(X[:4], Y[:4]), **QUIET)
    return weights(model)


@scenario(steps=2)
def with_loss_scaling_and_several_steps_in_an_execution():
    model = compiled(keras.optimizers.LossScaleOptimizer(accumulating(4)), steps_per_execution=2)
    model.fit(X[:8], Y[:8], epochs=2, **QUIET)
    return weights(model)


@scenario(steps=2)
def train_on_batch():
    model = compiled(accumulating(3))
    for _ in range(7):
        model.train_on_batch(X, Y)
    return weights(model)
