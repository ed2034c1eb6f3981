"""`fit`, with a slow callback or a slow `PyDataset`, until stdin is closed."""

import select
import sys
import time

import keras
import numpy as np

PROBLEM = sys.argv[1]


def plot_samples():
    until = time.perf_counter() + 0.03
    while time.perf_counter() < until:
        sum(range(200))


class Plots(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if PROBLEM == "callback":
            plot_samples()

    def on_epoch_end(self, epoch, logs=None):
        """Stopped in the middle of an epoch, TensorFlow's prefetching thread can hang the exit."""
        self.model.stop_training = bool(select.select([sys.stdin], [], [], 0)[0])


class Pictures(keras.utils.PyDataset):
    def __len__(self):
        return 50

    def __getitem__(self, index):
        if PROBLEM == "dataset":
            time.sleep(0.03)
        return np.ones((8, 4), "float32"), np.ones((8, 1), "float32")


model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse", run_eagerly=PROBLEM == "eager")
data = [Pictures()] if PROBLEM == "dataset" else [np.ones((100, 4)), np.ones((100, 1)), 2]
model.fit(*data, epochs=10**6, callbacks=[Plots()], verbose=0)
