import keras
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import tracing_compilation

PRIVATE = tracing_compilation, "_create_concrete_function"
TREE = "data forward backward optimizer"


def hooked():
    return tf.GradientTape.gradient, tf.data.Dataset.__iter__, type(tf.function(lambda: None)).__call__


def train(steps):
    keras.utils.set_random_seed(0)
    model, optimizer = keras.layers.Dense(1), keras.optimizers.SGD()
    for x in tf.data.Dataset.from_tensor_slices(tf.ones((2 * steps, 4))).batch(2):
        with tf.GradientTape() as tape:
            loss = model(x)
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)
    return model.get_weights()
