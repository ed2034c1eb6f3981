"""MindSpore loops, in PyNative mode, in graph mode and under each kind of jit."""

import sys

import mindspore as ms
import numpy as np
from mindspore import mint, nn

from harness import digest, scenario

STEP = "forward backward optimizer"
TRACED = ["compute(compile)", "compute", "compute"]
NO_BYTECODE = "MindSpore captures no bytecode of this Python" if sys.version_info >= (3, 12) else ""


def prepare():
    ms.set_seed(0)


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Dense(4, 4, "ones", "zeros"), nn.Dense(4, 1, "ones", "zeros")

    def construct(self, x):
        return self.second(ms.ops.relu(self.first(x)))


def batch(size=2):
    return ms.Tensor(np.ones((size, 4), "float32"))


def dataset(batches):
    columns = np.ones((2 * batches, 4), "float32"), np.ones((2 * batches, 1), "float32")
    return ms.dataset.NumpySlicesDataset(columns, ["x", "y"], shuffle=False).batch(2)


def weights(model):
    return digest(*(each.asnumpy() for each in model.trainable_params()))


def train(decorate=lambda step: step, sizes=(2, 2, 2), kind=nn.SGD):
    model = Net()
    optimizer = kind(model.trainable_params(), 0.01)

    def mean(x):
        return model(x).mean()

    gradients = ms.value_and_grad(mean, None, optimizer.parameters)

    @decorate
    def step(x):
        loss, found = gradients(x)
        optimizer(found)
        return loss

    for size in sizes:
        step(batch(size))
    return weights(model)


@scenario(train=["forward backward optimizer(compile)", STEP, STEP], samples=6)
def value_and_grad():
    return train()


@scenario(steps=3)
def the_other_family_of_optimizers():
    return train(kind=ms.experimental.optim.SGD), issubclass(mint.optim.AdamW, ms.experimental.optim.Optimizer)


@scenario(train=TRACED, samples=6)
def jit():
    return train(ms.jit)


@scenario(steps=3)
def value_and_grad_in_graph_mode():
    ms.set_context(mode=ms.GRAPH_MODE)
    return train()


@scenario(NO_BYTECODE, steps=3)
def bytecode_step():
    return train(ms.jit(capture_mode="bytecode"))


@scenario(NO_BYTECODE, steps=0, eval_steps=2)
def bytecode_model():
    model = Net()
    run = ms.jit(capture_mode="bytecode", fullgraph=True)(lambda x: model(ms.ops.relu(x)))
    return digest(run(batch()).asnumpy(), run(batch()).asnumpy())


@scenario(train=TRACED, eval=["forward(compile)", "forward"])
def jitted_methods():
    class Trainer:
        def __init__(self):
            self.model = Net()
            self.optimizer = nn.SGD(self.model.trainable_params(), 0.01)
            self.gradients = ms.grad(self.model, None, self.optimizer.parameters)

        @ms.jit
        def step(self, x):
            return self.optimizer(self.gradients(x))

    trainer = Trainer()
    model = trainer.model

    @ms.jit
    def score(x):
        return model(x)

    for _ in range(3):
        trainer.step(batch())
    return [digest(score(batch()).asnumpy()) for _ in range(2)]


def model_train(mode):
    ms.set_context(mode=mode)
    net = Net()
    model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.01), metrics={"mae"})
    model.train(2, dataset(3), callbacks=ms.train.ModelCheckpoint(directory="saved"))
    return model.eval(dataset(2)), weights(net)


@scenario(steps=6, eval_steps=2, samples=12)
def model_train_in_pynative_mode():
    return model_train(ms.PYNATIVE_MODE)


@scenario(steps=6, eval_steps=2, samples=12)
def model_train_in_graph_mode():
    return model_train(ms.GRAPH_MODE)


@scenario(steps=6, findings=["recompiling"])
def ever_changing_shapes():
    return train(ms.jit, sizes=range(1, 7))


@scenario(steps=0, loose=["checkpoint"])
def checkpoint():
    ms.save_checkpoint(Net(), "model.ckpt")
    return sorted(ms.load_checkpoint("model.ckpt"))


@scenario(steps=0, eval_steps=1)
def export():
    ms.export(Net(), batch(), file_name="model", file_format="MINDIR")
    return digest(nn.GraphCell(ms.load("model.mindir"))(batch()).asnumpy())
