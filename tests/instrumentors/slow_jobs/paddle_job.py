"""A loop with a slow worker or checks for NaN, until stdin is closed, or one that is converted again and again."""

import select
import sys
import time

import numpy as np
import paddle

PROBLEM = sys.argv[1]


class Pictures(paddle.io.Dataset):
    def __len__(self):
        return 10**5

    def __getitem__(self, index):
        time.sleep(0.03 * (PROBLEM == "worker"))
        return np.ones(4, "float32")


def predict(x):
    return model(x)


def step(x, forward):
    forward(x).sum().backward()
    optimizer.step()
    optimizer.clear_grad()


model = paddle.nn.Linear(4, 1)
optimizer = paddle.optimizer.SGD(0.001, parameters=model.parameters())
paddle.set_flags({"FLAGS_check_nan_inf": PROBLEM == "check_nan"})
if PROBLEM == "shape":
    converted = paddle.jit.to_static(predict, full_graph=True)
    for number in range(6):
        step(paddle.ones((number + 1, 4)), converted)
else:
    for x in paddle.io.DataLoader(Pictures(), num_workers=int(PROBLEM == "worker")):
        step(x, predict)
        if select.select([sys.stdin], [], [], 0)[0]:
            break
