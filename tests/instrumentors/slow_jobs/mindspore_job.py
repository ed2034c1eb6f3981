"""A loop with a slow dataset, in a thread or in workers, until stdin is closed, or one that compiles again."""

import select
import sys
import time

import mindspore
import numpy as np

PROBLEM = sys.argv[1]


class Pictures:
    def __len__(self):
        return 10**5

    def __getitem__(self, index):
        time.sleep(0.25)  # far longer than a step, also on a busy machine and with two workers
        return np.ones((1, 4), "float32")


def step(x):
    loss, gradients = with_gradients(x)
    optimizer(gradients)
    return loss


def loss_of(x):
    return model(x).sum()


model = mindspore.nn.Dense(4, 1)
optimizer = mindspore.nn.SGD(model.trainable_params(), 0.001)
with_gradients = mindspore.value_and_grad(loss_of, None, optimizer.parameters)
if PROBLEM == "shape":
    compiled = mindspore.jit(step)
    for number in range(6):
        compiled(mindspore.ops.ones((number + 1, 4))).asnumpy()
else:
    data = mindspore.dataset.GeneratorDataset(Pictures(), ["x"], num_parallel_workers=1 + (PROBLEM == "workers"))
    for (x,) in data.create_tuple_iterator(num_epochs=1):
        step(x)
        if select.select([sys.stdin], [], [], 0)[0]:
            break
