"""Hand-written TensorFlow loops."""

import contextlib
import time

import keras
import tensorflow as tf

import otel_framework
from harness import digest, scenario

STEP = "forward backward optimizer"
TRACED = ["compute(compile)", "compute", "compute"]


def prepare():
    keras.utils.set_random_seed(0)


class Trainer:
    def __init__(self):
        self.model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, "relu"), keras.layers.Dense(1)])
        self.optimizer = keras.optimizers.Adam()

    def gradients(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.model(x, training=True) ** 2)
        return tape.gradient(loss, self.model.trainable_variables)

    def step(self, x):
        self.optimizer.apply_gradients(zip(self.gradients(x), self.model.trainable_variables, strict=True))

    def weights(self):
        return digest(*self.model.get_weights())


def batch(size=2):
    return tf.ones((size, 4))


def dataset(batches):
    return tf.data.Dataset.from_tensor_slices(batch(2 * batches)).batch(2)


@scenario(train=[f"data data {STEP}", f"data {STEP} data"], eval=["data data forward", "data forward data"], samples=4)
def eager():
    trainer = Trainer()
    for x in dataset(2):
        trainer.step(x)
    return [digest(trainer.model(x)) for x in dataset(2)]


@scenario(train=TRACED, eval=["forward(compile)", "forward"], samples=6, note="No wait for data")
def functions():
    trainer = Trainer()
    step, score = tf.function(trainer.step), tf.function(lambda x: trainer.model(x))
    for _ in range(3):
        step(batch())
    return [digest(score(batch())) for _ in range(2)], step.experimental_get_tracing_count()


@scenario(steps=4)
def a_batch_that_cannot_be_traced_is_skipped():
    trainer = Trainer()
    trainer.optimizer.build(trainer.model.trainable_variables)
    step = tf.function(trainer.step)
    for number in range(6):
        with contextlib.suppress(ValueError):
            step(tf.ones((2, 5)) if number in (0, 3) else batch())
    return trainer.weights()


@scenario(train=TRACED)
def xla():
    trainer = Trainer()
    step = tf.function(trainer.step, jit_compile=True)
    for _ in range(3):
        step(batch())
    return trainer.weights()


@scenario(steps=3, eval_steps=0)
def a_helper_function_is_no_step():
    trainer = Trainer()
    step, double = tf.function(trainer.step), tf.function(lambda x: x * 2)
    for _ in range(3):
        step(double(batch()))
    return trainer.weights()


@scenario(steps=2, samples=8)
def accumulation_over_a_compiled_gradient():
    trainer = Trainer()
    gradients = tf.function(trainer.gradients)
    for _ in range(2):
        total = [one + other for one, other in zip(gradients(batch()), gradients(batch()), strict=True)]
        trainer.optimizer.apply(total, trainer.model.trainable_variables)
    return trainer.weights()


@scenario(steps=4, eval_steps=4)
def one_function_with_a_flag():
    trainer = Trainer()

    @tf.function
    def run(x, train):
        return trainer.step(x) if train else trainer.model(x)

    for train in (True, False) * 2:
        for x in dataset(2):
            run(x, train)
    return trainer.weights()


@scenario(steps=3)
def gan():
    trainers = Trainer(), Trainer()
    steps = [tf.function(trainer.step) for trainer in trainers]
    for x in dataset(3):
        for step in steps:
            step(x)
    return [trainer.weights() for trainer in trainers]


@scenario(steps=4)
def nested_and_concrete_functions():
    trainer = Trainer()
    inner = tf.function(trainer.step)
    concrete, outer = inner.get_concrete_function(batch()), tf.function(lambda x: inner(x))
    for step in (concrete, concrete, outer, outer):
        step(batch())
    return trainer.weights()


@scenario(steps=3, note="inside `compute`")
def a_function_that_fetches_for_itself():
    trainer, batches = Trainer(), iter(dataset(3))
    step = tf.function(lambda batches: trainer.step(next(batches)))
    for _ in range(3):
        step(batches)
    return trainer.weights()


@scenario(steps=6)
def mirrored_strategy():
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        trainer = Trainer()

    def eager(x):
        strategy.run(trainer.step, (x,))

    for step in (tf.function(eager), eager):
        for x in strategy.experimental_distribute_dataset(dataset(3)):
            step(x)
    return trainer.weights()


@scenario(steps=6, findings=["recompiling"])
def ever_changing_shapes():
    trainer = Trainer()
    step = tf.function(trainer.step)
    for size in range(1, 7):
        step(batch(size))
    return trainer.weights(), step.experimental_get_tracing_count()


@scenario(steps=12, findings=[])
def a_pipeline_built_for_each_epoch():
    trainer = Trainer()
    step = tf.function(trainer.step)
    for _ in range(6):
        for x in dataset(2).map(lambda x: x * 2).filter(lambda x: True):
            step(x)
            time.sleep(0.1)
    return trainer.weights(), step.experimental_get_tracing_count()


@scenario(steps=12, findings=["input_bound"])
def slow_input():
    def generate():
        for _ in range(12):
            time.sleep(0.1)
            yield batch()

    trainer = Trainer()
    step = tf.function(trainer.step)
    for x in tf.data.Dataset.from_generator(generate, output_signature=tf.TensorSpec((2, 4))):
        step(x)
    return trainer.weights(), step.experimental_get_tracing_count()


@scenario(train=[f"{STEP} checkpoint", f"{STEP} checkpoint(compile)"])
def checkpoints():
    trainer = Trainer()
    trainer.step(batch())
    tf.train.CheckpointManager(tf.train.Checkpoint(model=trainer.model), "checkpoints", 1).save()
    trainer.step(batch())
    module = tf.Module()
    module.run = tf.function(lambda x: x + 1, input_signature=[tf.TensorSpec(())])
    tf.saved_model.save(module, "saved")
    stored = tf.train.load_checkpoint("checkpoints")
    names = sorted(name for name, dtype in stored.get_variable_to_dtype_map().items() if dtype.is_floating)
    assert names
    return digest(*(stored.get_tensor(name) for name in names)), tf.saved_model.contains_saved_model("saved")


@scenario(steps=3)
def markers_inside_a_function():
    trainer = Trainer()

    @tf.function
    @otel_framework.phase("whole")
    def step(x):
        with otel_framework.phase("inside"):
            if tf.reduce_sum(x) > 0:  # autograph must still convert this
                x = x * 2
        trainer.step(x)

    for _ in range(3):
        step(batch())
    return trainer.weights()


@scenario(steps=4, signals=True)
def the_loss_is_what_the_outer_tape_is_given():
    weight, optimizer, losses = tf.Variable(3.0), keras.optimizers.SGD(0.125), []
    for _ in range(4):
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                value = weight * weight
            loss = value + inner.gradient(value, weight)
        optimizer.apply(outer.gradient(loss, [weight]), [weight])
        losses.append(float(loss))
    return {"ml.loss": losses, "ml.learning_rate": [0.125] * 4}
