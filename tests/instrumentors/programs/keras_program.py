import keras
import numpy as np
from keras.src.saving import saving_api

PRIVATE = saving_api, "save_weights"
TREE = "data forward backward optimizer" if keras.backend.backend() == "torch" else "data compute"


def hooked():
    return keras.Model.fit, keras.layers.Layer.__call__, keras.optimizers.SGD.apply


def train(steps):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((2 * steps, 4)), np.ones((2 * steps, 1)), batch_size=2, verbose=0)
    return model.get_weights()
