"""PaddlePaddle loops, Model.fit, and both of its compilers."""

import copy
import pickle

import numpy as np
import paddle
from paddle import nn

import otel_framework
from harness import digest, scenario

STEP = "forward backward optimizer"
COMPILED = ["forward(compile) backward optimizer", STEP, STEP]


def prepare():
    paddle.seed(0)


class Block(nn.Layer):
    """A sublayer of the user's, whose __call__ SOT has to inline."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return paddle.tanh(self.linear(x))


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.block, self.head = Block(), nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.block(x))


class Data(paddle.io.Dataset):
    def __init__(self, batches):
        self.batches = batches

    def __len__(self):
        return 2 * self.batches

    def __getitem__(self, index):
        return np.full(4, index, "float32"), np.ones(1, "float32")


def batch(size=2):
    return paddle.ones([size, 4])


def update(model, optimizer, x):
    model(x).mean().backward()
    optimizer.step()
    optimizer.clear_grad()


def train(model, step=update, sizes=(2, 2, 2), kind=paddle.optimizer.Adam):
    optimizer = kind(0.1, parameters=model.parameters())
    for size in sizes:
        step(model, optimizer, batch(size))
    return digest(*model.parameters())


def graphs():
    from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
    from paddle.jit.sot.symbolic.compile_cache import CompileSIRCache

    return OpcodeExecutorCache().translate_count, len(CompileSIRCache().cache)


@scenario(train=[STEP] * 9, samples=18)
def each_kind_of_optimizer():
    model = Net()
    for kind in (paddle.optimizer.SGD, paddle.optimizer.Adam, paddle.optimizer.AdamW):
        result = train(model, kind=kind)
    return result


@scenario(steps=4, eval_steps=4, samples=8)
def loaders_and_evaluation():
    model = Net()
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    for workers in (0, 1):
        loader = paddle.io.DataLoader(Data(2), batch_size=2, num_workers=workers)
        model.train()
        for x, _ in loader:
            update(model, optimizer, x)
        model.eval()
        with paddle.no_grad():
            results = [model(x) for x, _ in loader]
    return digest(*results)


@scenario(steps=3, eval_steps=2, samples=10)
def fit_with_accumulation():
    model = paddle.Model(Net())
    model.prepare(paddle.optimizer.Adam(0.1, parameters=model.parameters()), nn.MSELoss())
    model.fit(Data(5), Data(2), batch_size=2, accumulate_grad_batches=2, shuffle=False, verbose=0, save_dir="fit")
    return digest(*model.parameters())


@scenario(train=[STEP] * 3)
def scaler():
    scaler = paddle.amp.GradScaler()

    def step(model, optimizer, x):
        scaler.scale(model(x).mean()).backward()
        scaler.step(optimizer)
        scaler.update()

    return train(Net(), step)


@scenario(train=COMPILED, samples=6)
def sot():
    return train(paddle.jit.to_static(Net(), full_graph=False)), graphs()


@scenario(train=COMPILED, eval=["forward(compile)", "forward"], samples=6)
def ast():
    model = paddle.jit.to_static(Net(), full_graph=True)
    train(model)
    model.eval()
    with paddle.no_grad():
        return digest(model(batch()), model(batch()))


@scenario(train=["compute(compile)", "compute", "compute"])
def whole_step_under_sot():
    return train(Net(), paddle.jit.to_static(update, full_graph=False)), graphs()


@scenario(steps=3)
def markers_under_sot():
    class Marked(Net):
        def forward(self, x):
            with otel_framework.phase("inside"):
                return self.head(self.block(x))

    return train(paddle.jit.to_static(Marked(), full_graph=False))


@scenario(steps=6)
def an_eager_model_after_sot():
    return train(paddle.jit.to_static(Net(), full_graph=False)), train(Net())


@scenario(steps=6, findings=["recompiling"])
def ever_changing_shapes():
    return train(paddle.jit.to_static(Net(), full_graph=True), sizes=range(1, 7))


@scenario(train=[f"{STEP} checkpoint checkpoint(compile)"], eval=["forward"])
def saving():
    model = Net()
    train(model, sizes=[2])
    paddle.save(model.state_dict(), "model.pdparams")
    paddle.jit.save(model, "exported/model", input_spec=[paddle.static.InputSpec([None, 4], "float32")])
    return digest(paddle.jit.load("exported/model")(batch()))


@scenario(steps=0)
def copies_and_pickles():
    return digest(copy.deepcopy(Net())(batch())), pickle.loads(pickle.dumps(paddle.save)) is paddle.save


@scenario(steps=0, eval_steps=0)
def a_static_program_is_built_in_peace():
    paddle.enable_static()
    loss = Net()(paddle.static.data("x", [2, 4])).mean()
    paddle.optimizer.SGD(0.1).minimize(loss)
    return len(paddle.static.default_main_program().global_block().ops)


@scenario(steps=4, signals=True)
def the_loss_the_rate_and_the_norm_before_clipping():
    model, schedule = paddle.nn.Linear(4, 1), paddle.optimizer.lr.StepDecay(0.1, 1)
    optimizer = paddle.optimizer.SGD(schedule, model.parameters(), grad_clip=paddle.nn.ClipGradByGlobalNorm(0.01))
    seen = {"ml.loss": [], "ml.learning_rate": [], "ml.gradient.norm": []}
    for _ in range(4):
        (loss := model(paddle.ones([2, 4])).square().mean()).backward()
        norm = paddle.concat([each.grad.flatten() for each in model.parameters()]).norm()
        for values, value in zip(seen.values(), (loss, optimizer.get_lr(), norm), strict=True):
            values.append(float(value))
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
    return seen
