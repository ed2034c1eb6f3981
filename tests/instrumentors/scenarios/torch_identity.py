"""Code that looks closely at PyTorch's functions and objects finds what it would without us."""

import copy
import inspect
import io
import pickle
import random
import subprocess
import sys
import textwrap
import time
import warnings

import torch
from torch import nn
from torch.nn import functional

from harness import digest, scenario
from torch_parts import STEP, Net, batch, net_and_optimizer, update, weights
from torch_parts import prepare as prepare

NO_TORCHSCRIPT = "" if hasattr(torch.jit, "script") else "this PyTorch has dropped TorchScript"
HOOKED = (torch.save, torch.autograd.backward, torch.autograd.grad, torch.amp.GradScaler.step)


@scenario(steps=0)
def functions_pickle_by_name():
    return [(pickle.dumps(each), pickle.loads(pickle.dumps(each)) is each) for each in (*HOOKED, sys.exit)]


@scenario(steps=0)
def an_allowed_function_loads_as_weights_only():
    torch.save(functional.relu, "relu.pt")
    with torch.serialization.safe_globals([functional.relu]):
        return torch.load("relu.pt", weights_only=True) is functional.relu, pickle.dumps(functional.relu)


@scenario(steps=0)
def signatures():
    return [(each.__name__, each.__doc__, list(inspect.signature(each).parameters)) for each in HOOKED]


@scenario(train=[f"{STEP} checkpoint"])
def trained_objects_hold_nothing_of_ours():
    model, optimizer = net_and_optimizer()
    update(model, optimizer, batch())
    torch.save((model, optimizer), stored := io.BytesIO())
    assert b"otel_framework" not in stored.getvalue()
    return sorted(vars(model)), sorted(vars(optimizer)), copy.deepcopy(model).activation is functional.relu


@scenario(steps=0)
def saved_model_loads_in_a_clean_process():
    model = nn.TransformerEncoderLayer(4, 2, 4, 0.0)
    model(torch.ones(2, 1, 4))
    torch.save(model, "whole.pt")
    code = """
        import torch
        model = torch.load("whole.pt", weights_only=False)
        assert model.activation is torch.nn.functional.relu
        print(model.linear1.weight.tolist())
    """
    return subprocess.check_output([sys.executable, "-I", "-c", textwrap.dedent(code)])


@scenario(steps=0, eval_steps=1)
def transformer_fast_path():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    with torch.no_grad():
        result = encoder(torch.randn(2, 3, 8), src_key_padding_mask=torch.tensor([[False, False, True], [False] * 3]))
    assert not result[0, 2].any()  # only the fast path zeroes the padding
    return digest(result)


@scenario(steps=0)
def odd_inputs():
    nested = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)])
    inputs = (nested, torch.tensor(1.0), [], {}, None, "text", [[[[[batch()]]]]])
    with torch.device("meta"):
        meta = nn.Linear(4, 2)(torch.ones(2, 4))
    return [type(nn.Identity()(each)) for each in inputs], meta.device, digest(nn.LazyLinear(2)(batch()))


@scenario(steps=0)
def torch_function_sees_only_the_jobs_calls():
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append((func.__name__, func is torch.Tensor.backward))
            return super().__torch_function__(func, types, args, kwargs)

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    model, x = Net(), batch()
    model(x.as_subclass(Watched)).sum().backward()
    with Watching():
        model(x).sum().backward()
    return seen


@scenario(steps=0)
def warnings_name_the_jobs_line():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        functional.mse_loss(torch.ones(2, 1), torch.ones(2))
    return [each.filename for each in caught]


@scenario("Python 3.10 puts the frame back" if sys.version_info < (3, 11) else "", steps=0)
def tracebacks_hold_none_of_our_frames():
    import traceback

    try:
        Net()(torch.ones(2, 5))
    except RuntimeError:
        return traceback.format_exc()


@scenario(steps=0)
def an_error_in_a_nested_module_keeps_no_tensor_alive():
    import gc
    import weakref

    gc.disable()
    try:
        batch = torch.ones(2, 5)
        alive = weakref.ref(batch)
        try:
            nn.Sequential(nn.Sequential(nn.Linear(4, 1)))(batch)
        except RuntimeError:
            del batch
        return {"freed": alive() is None}
    finally:
        gc.enable()


@scenario(steps=0)
def the_profiler_sees_nested_modules():
    with torch.profiler.profile(with_stack=True) as profile, torch.no_grad():
        nn.Sequential(nn.Sequential(nn.Tanh()))(torch.ones(2))
    return sorted(event.name for event in _module_calls(profile))


def _module_calls(profile):
    waiting = list(profile.profiler.kineto_results.experimental_event_tree())
    for event in waiting:
        waiting += event.children
    return [event for event in waiting if event.name.startswith("nn.Module")]


@scenario(NO_TORCHSCRIPT, steps=0)
def torchscript():
    scripted, traced = torch.jit.script(Net()), torch.jit.trace(Net(), batch())
    torch.jit.save(scripted, "scripted.pt")
    kinds = [[node.kind() for node in each.inlined_graph.nodes()] for each in (scripted, traced)]
    return digest(torch.jit.load("scripted.pt")(batch()), traced(batch())), kinds


@scenario(NO_TORCHSCRIPT, train=[STEP] * 2)
def scripted_model_trains():
    model = torch.jit.script(Net())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        update(model, optimizer, batch())
    return weights(model)


@scenario(steps=0)
def fx_trace():
    return torch.fx.symbolic_trace(Net()).code


@scenario(steps=5)
def users_profiler():
    model, optimizer = net_and_optimizer()
    counts = []

    def ready(profile):
        counts.append(sorted((event.key, event.count) for event in profile.key_averages()))

    schedule = torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=1)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=ready) as profile:
        for _ in range(5):
            update(model, optimizer, batch())
            profile.step()
    return counts


@scenario(steps=300)
def seeded_random_across_exports():
    model, optimizer = net_and_optimizer()
    optimizer.param_groups[0]["lr"] = 1e-4  # or it would diverge
    random.seed(0)
    drawn = []
    for _ in range(300):
        update(model, optimizer, batch() * 0)
        drawn.append(random.random())
        time.sleep(0.005)
    return drawn, digest(torch.rand(1))


@scenario(steps=0, eval_steps=1)
def nothing_more_is_imported_or_initialised():
    with torch.no_grad():
        Net().eval()(batch())
    time.sleep(1.5)
    return "torch._dynamo" in sys.modules, torch.cuda.is_initialized()
