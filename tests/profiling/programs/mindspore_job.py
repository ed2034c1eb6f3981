from pathlib import Path

import mindspore as ms
import numpy as np

NATIVE, MATMUL = "*/*/FRAMEWORK/cpu_op_execute_timestamp_0.txt", "MatMul"
model = ms.nn.Dense(64, 64, "ones", has_bias=False)
optimizer = ms.nn.SGD(model.trainable_params(), 0.1)
gradients = ms.grad(model, None, optimizer.parameters)


def train(pause):
    model.weight.set_data(ms.Tensor(np.eye(64, dtype="float32")))
    for x in np.random.default_rng(0).random((20, 8, 64), "float32"):
        optimizer(gradients(ms.Tensor(x)))
        pause()
    return float(model.weight.asnumpy().sum())


def profile_it(work):
    handler = ms.profiler.tensorboard_trace_handler("theirs", analyse_flag=False)
    with ms.profiler.profile(activities=[ms.profiler.ProfilerActivity.CPU], on_trace_ready=handler):
        work()
        train(bool)
    return b"MatMul" in next(Path("theirs").rglob("cpu_op_execute_timestamp_0.txt")).read_bytes()
