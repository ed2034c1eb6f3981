"""A tf.function, fed by tf.data, learns a sine wave."""

import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
x = tf.random.uniform((3200, 1), -3, 3)
data = tf.data.Dataset.from_tensor_slices((x, tf.sin(x))).batch(32).prefetch(2)
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(64, "tanh"), keras.layers.Dense(1)])
optimizer = keras.optimizers.Adam(0.02)


@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


for epoch in range(3):
    for x, y in data:
        loss = train_step(x, y)
    print(f"epoch {epoch}: loss {loss:.3f}")
