import keras
import tensorflow as tf

# Its thread pools would make the step's own time vary by more than the gain.
tf.config.threading.set_inter_op_parallelism_threads(1)
tf.config.threading.set_intra_op_parallelism_threads(1)
model = keras.Sequential([keras.Input((32,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10)])
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
data = tf.data.Dataset.from_tensors((tf.ones((16, 32)), tf.zeros(16, tf.int32))).repeat()


def run(steps, timed, done):
    class Timing(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs):
            self.block = timed("compute")
            self.block.__enter__()

        def on_train_batch_end(self, batch, logs):
            self.block.__exit__(None, None, None)
            done()

    model.fit(data, steps_per_epoch=steps, callbacks=[Timing()], verbose=0, shuffle=False)
