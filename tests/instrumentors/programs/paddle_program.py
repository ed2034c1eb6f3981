import numpy as np
import paddle
from paddle.jit.dy2static.program_translator import ProgramCache

PRIVATE = ProgramCache, "_build_once"
TREE = "data forward backward optimizer"


def hooked():
    return paddle.nn.Layer.__call__, paddle.Tensor.backward, paddle.optimizer.Adam.step, paddle.save


def train(steps):
    paddle.seed(0)
    model = paddle.nn.Linear(4, 1)
    optimizer = paddle.optimizer.Adam(0.1, parameters=model.parameters())
    for x in paddle.io.DataLoader(np.ones((2 * steps, 4), "float32"), batch_size=2):
        model(x).sum().backward()
        optimizer.step()
    return model.weight.tolist()
