"""TensorFlow updates that are written by hand, and optimizers that accumulate in a loop of the job's own."""

import keras
import tensorflow as tf

from harness import digest, scenario
from tensorflow_loops import TRACED, Trainer, batch
from tensorflow_loops import prepare as prepare


class ByHand:
    def __init__(self):
        self.model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])

    def gradients(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.model(x, training=True) ** 2)
        return tape.gradient(loss, self.model.trainable_variables)

    def apply(self, gradients):
        for weight, gradient in zip(self.model.trainable_variables, gradients, strict=True):
            weight.assign_sub(0.1 * gradient)

    def step(self, x):
        self.apply(self.gradients(x))

    def weights(self):
        return digest(*self.model.get_weights())


@scenario(train=["forward backward"] * 3, samples=6)
def eager():
    trainer = ByHand()
    for _ in range(3):
        trainer.step(batch())
    return trainer.weights()


@scenario(train=TRACED, samples=6)
def in_a_function():
    trainer = ByHand()
    step = tf.function(trainer.step)
    for _ in range(3):
        step(batch())
    return trainer.weights(), [op.type for op in step.get_concrete_function(batch()).graph.get_operations()]


@scenario(steps=6)
def without_a_model():
    slope, bias = tf.Variable(tf.ones(4)), tf.Variable(0.0)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((batch() * slope + bias) ** 2)
        gradients = tape.gradient(loss, {"slope": slope, "bias": bias})
        slope.assign(slope - 0.01 * gradients["slope"])
        bias.assign_add(-0.01 * gradients["bias"])

    for run in (step, tf.function(step)):
        for _ in range(3):
            run()
    return digest(slope, bias)


@scenario(steps=4, samples=16)
def accumulation_in_variables():
    trainer = ByHand()
    totals = [tf.Variable(tf.zeros(weight.shape)) for weight in trainer.model.trainable_variables]

    def add(x):
        for total, gradient in zip(totals, trainer.gradients(x), strict=True):
            total.assign_add(gradient)

    def apply():
        trainer.apply(totals)

    for first, second in ((tf.function(add), apply), (add, tf.function(apply))):
        for _ in range(2):
            first(batch())
            first(batch())
            second()
    return trainer.weights()


@scenario(steps=0)
def adversarial_inputs():
    x, matrix = tf.Variable(batch()), tf.Variable(tf.ones((4, 1)))
    frozen = ByHand().model
    frozen.trainable = False

    def attack(model):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x))
        x.assign_add(0.1 * tf.sign(tape.gradient(loss, x)))

    for model in (lambda x: x @ matrix, ByHand().model, frozen):
        attack(model)
        tf.function(attack)(model)
    return digest(x)


@scenario(steps=6, samples=24)
def an_optimizer_that_accumulates():
    trainer = Trainer()
    trainer.optimizer = keras.optimizers.SGD(gradient_accumulation_steps=2)
    for step in (tf.function(trainer.step), trainer.step):
        for _ in range(4):
            step(batch())
    both = tf.function(lambda x: [trainer.step(x), trainer.step(x)])
    for _ in range(2):
        both(batch(4))
    assert int(trainer.optimizer.iterations) == 6
    return trainer.weights()


@scenario(steps=2)
def accumulation_in_a_compiled_loop():
    trainer = Trainer()
    trainer.optimizer = keras.optimizers.SGD(gradient_accumulation_steps=3)
    trainer.optimizer.build(trainer.model.trainable_variables)

    @tf.function
    def step(x):
        for _ in tf.range(3):
            trainer.step(x)

    for _ in range(2):
        step(batch())
    return trainer.weights()


@scenario(steps=3)
def a_call_for_each_layer():
    trainer = Trainer()
    variables = trainer.model.trainable_variables
    trainer.optimizer.build(variables)
    for _ in range(3):
        pairs = list(zip(trainer.gradients(batch()), variables, strict=True))
        trainer.optimizer.apply_gradients(pairs[:2])
        trainer.optimizer.apply_gradients(pairs[2:])
    return trainer.weights()
