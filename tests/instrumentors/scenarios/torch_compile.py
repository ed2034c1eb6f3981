"""torch.compile builds the same graphs under the launcher, and its time is a phase."""

import torch
import torch._dynamo
from torch import nn
from torch._dynamo.utils import counters

import otel_framework
from harness import digest, scenario
from torch_parts import STEP, Net, batch, net_and_optimizer, update, weights
from torch_parts import prepare as prepare

COMPILED = "forward(compile) backward optimizer"
graphs = []


def backend(graph, inputs):
    graphs.append(sum(node.op.startswith("call") for node in graph.graph.nodes))
    return graph.forward


def compiled_so_far():
    return graphs, sum(counters["graph_break"].values()), counters["frames"]["total"]


def train(model, call=None):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        update(call or model, optimizer, batch())
    return weights(model), compiled_so_far()


@scenario(train=[COMPILED, STEP, STEP], samples=6)
def full_graph():
    return train(torch.compile(Net(), fullgraph=True, backend=backend))


@scenario(train=[COMPILED, STEP, STEP])
def in_place():
    model = Net()
    model.compile(fullgraph=True, backend=backend)
    return train(model)


@scenario(steps=3)
def stock_layers_in_place():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    model.compile(backend=backend)
    return train(model)


@scenario(train=["compile backward optimizer", "backward optimizer", "backward optimizer"])
def function_around_a_model():
    model = Net()
    return train(model, torch.compile(lambda x: model(x).softmax(-1), fullgraph=True, backend=backend))


@scenario(steps=3)
def ahead_of_time_autograd():
    return train(torch.compile(Net(), fullgraph=True, backend="aot_eager"))


@scenario(steps=3)
def breaks_inside_submodules():
    class Breaking(nn.Linear):
        def forward(self, x):
            x = super().forward(x)
            torch._dynamo.graph_break()
            return x.relu() + 1

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = Breaking(4, 4), Breaking(4, 4)

        def forward(self, x):
            return self.second(self.first(x * 2)) * 3

    return train(torch.compile(Outer(), backend=backend))


@scenario(steps=3)
def whole_step():
    model, optimizer = net_and_optimizer()
    step = torch.compile(update, backend=backend)
    for _ in range(3):
        step(model, optimizer, batch())
    return weights(model), compiled_so_far()


@scenario(steps=3)
def optimizer_alone():
    model, optimizer = net_and_optimizer()
    optimizer.step = torch.compile(optimizer.step, backend=backend)
    for _ in range(3):
        update(model, optimizer, batch())
    return weights(model), compiled_so_far()


@scenario(steps=0)
def more_classes_than_the_recompile_limit():
    for index in range(10):
        scope = {"nn": nn, "__name__": __name__}
        exec(f"class Adder(nn.Module):\n def forward(self, x): return x + {index}", scope)
        torch.compile(scope["Adder"](), fullgraph=True, backend=backend)(batch())
    return compiled_so_far()


@scenario(steps=0, skip="this version cannot trace it" * (not hasattr(torch._dynamo.config, "trace_autograd_ops")))
def traced_backward():
    model = Net()
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        torch.compile(lambda x: model(x).sum().backward(), backend=backend, fullgraph=True)(batch())
    return digest(model.first.weight.grad), compiled_so_far()


@scenario(steps=0)
def users_callbacks():
    seen = []
    torch._dynamo.on_compile_start(lambda event: seen.append(event.compile_id))
    torch.compile(lambda x: x + 1, backend=backend)(batch())
    return seen


@scenario(train=[COMPILED, STEP, STEP] * 2)
def after_a_reset():
    train(torch.compile(Net(), backend=backend))
    torch._dynamo.reset()
    return train(torch.compile(Net(), backend=backend))


@scenario(train=[COMPILED, STEP, STEP])
def markers_inside_a_full_graph():
    class Marked(Net):
        def forward(self, x):
            with otel_framework.phase("inside"):
                return super().forward(x)

    return train(torch.compile(Marked(), fullgraph=True, backend=backend))


def with_batch_sizes(sizes):
    model, optimizer = net_and_optimizer()
    compiled = torch.compile(model, backend=backend, dynamic=False)
    for size in sizes:
        update(compiled, optimizer, torch.ones(size, 4))
    return weights(model), compiled_so_far()


@scenario(steps=6, findings=["recompiling"])
def ever_changing_shapes():
    return with_batch_sizes(range(2, 8))


@scenario(steps=20, findings=[])
def a_short_last_batch():
    return with_batch_sizes([4, 4, 4, 3] * 5)


@scenario(steps=0, eval_steps=0)
def export():
    return [str(torch.export.export(Net(), (batch(),), strict=strict).graph) for strict in (False, True)]
