import keras
import tensorflow as tf

# Its thread pools would make the step's own time vary by more than the gain.
tf.config.threading.set_inter_op_parallelism_threads(1)
tf.config.threading.set_intra_op_parallelism_threads(1)
model = keras.Sequential([keras.Input((32,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10)])
optimizer = keras.optimizers.SGD()
batches = iter(tf.data.Dataset.from_tensors((tf.ones((16, 32)), tf.zeros(16, tf.int32))).repeat())


@tf.function
def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
    optimizer.apply(tape.gradient(loss, model.weights), model.weights)


def run(steps, timed, done):
    for _ in range(steps):
        with timed("data"):
            x, y = next(batches)
        with timed("compute"):
            step(x, y)
        done()
