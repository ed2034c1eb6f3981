import mindspore as ms
import numpy as np

PRIVATE = ms._c_expression, "JitExecutor_"
TREE = "data forward backward optimizer"


def hooked():
    return ms.nn.Cell.__call__, ms.nn.Optimizer.__call__, ms.save_checkpoint


def train(steps):
    model = ms.nn.Dense(4, 1, "ones", "zeros")
    optimizer = ms.nn.SGD(model.trainable_params(), 0.1)
    gradients = ms.grad(model, None, optimizer.parameters)
    for (x,) in ms.dataset.NumpySlicesDataset({"x": np.ones((2 * steps, 4), "float32")}).batch(2):
        optimizer(gradients(x))
    return model.weight.asnumpy().tolist()
