"""Keras's fit learns to tell points inside a circle from those outside. KERAS_BACKEND chooses the back end."""

import keras
import numpy as np

keras.utils.set_random_seed(0)
points = np.random.uniform(-1, 1, (4000, 2)).astype("float32")
inside = (points**2).sum(1, keepdims=True) < 0.6

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(32, "tanh"), keras.layers.Dense(1, "sigmoid")])
model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=["accuracy"])
history = model.fit(points, inside, epochs=3, validation_split=0.2, verbose=0).history
print(f"validation accuracy {history['val_accuracy'][-1]:.2f}")
