from pathlib import Path

import paddle

NATIVE, MATMUL = "*.paddle_trace.json", "matmul"


def train(pause):
    paddle.seed(0)
    model = paddle.nn.Linear(64, 64)
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    for x in paddle.rand((20, 8, 64)):
        model(x).tanh().sum().backward()
        optimizer.step()
        pause()
    return model.weight.sum().item()


def profile_it(work):
    with paddle.profiler.Profiler(on_trace_ready=paddle.profiler.export_chrome_tracing("theirs")):
        work()
        train(bool)
    return b"matmul" in next(Path("theirs").glob("*.json")).read_bytes()
