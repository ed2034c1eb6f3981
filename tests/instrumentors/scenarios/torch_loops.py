"""The shapes that a hand-written PyTorch loop takes."""

import contextlib
import gc
import queue
import threading
import weakref

import torch
import torch._dynamo  # every optimizer imports it, so this saves each scenario seconds
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

import otel_framework
from harness import digest, scenario
from torch_parts import FED, FIRST, LAST, STEP, Net, batch, loader, net_and_optimizer, update, weights
from torch_parts import prepare as prepare


@scenario(train=[STEP] * 3, samples=6)
def without_a_loader():
    model, optimizer = net_and_optimizer()
    for _ in range(3):
        update(model, optimizer, batch())
    return weights(model)


@scenario(train=[FIRST, FED, LAST] * 2, samples=12)
def two_epochs():
    model, optimizer = net_and_optimizer()
    data = loader(3, shuffle=True)
    for _ in range(2):
        for (x,) in data:
            update(model, optimizer, x)
    return weights(model), digest(torch.rand(1))


@scenario(train=[FIRST, LAST], samples=4)
def after_a_look_at_the_data_and_the_model():
    model, optimizer = net_and_optimizer()
    data = loader(2)
    model(next(iter(data))[0])
    for (x,) in data:
        update(model, optimizer, x)
    return weights(model)


@scenario(
    train=[
        "data data forward forward backward data forward forward backward optimizer",
        "data forward forward backward data forward forward backward optimizer data",
    ],
    samples=8,
)
def accumulation_with_a_loss_module():
    model, optimizer = net_and_optimizer(torch.optim.AdamW)
    for index, (x,) in enumerate(loader(4)):
        nn.MSELoss()(model(x), torch.zeros(2)).backward()
        if index % 2:
            optimizer.step()
            optimizer.zero_grad()
    return weights(model)


@scenario(train=[STEP] * 3)
def scaler_that_skips_an_update():
    model, optimizer = net_and_optimizer()
    scaler = torch.amp.GradScaler("cpu")
    for factor in (1, float("inf"), 1):
        optimizer.zero_grad()
        scaler.scale(model(batch()).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    return weights(model), scaler.get_scale()


def adversarial(batches):
    generator, critic = nn.Linear(4, 4), Net()
    of_generator, of_critic = (torch.optim.Adam(model.parameters()) for model in (generator, critic))
    for (real,) in batches:
        fake = generator(torch.randn(2, 4))
        (critic(real).mean() - critic(fake.detach()).mean()).backward()
        of_critic.step()
        critic(fake).mean().backward()
        of_generator.step()
    return weights(generator, critic)


GAN = f"forward forward {STEP} {STEP}"


@scenario(train=[f"data data {GAN}", f"data {GAN} data"], samples=4)
def gan():
    return adversarial(loader(2))


@scenario(train=[GAN] * 3)
def gan_without_a_loader():
    return adversarial([(batch(),)] * 3)


@scenario(train=[f"{STEP} optimizer"] * 2)
def split_parameters():
    model = Net()
    optimizers = torch.optim.SGD(model.first.parameters(), 0.1), torch.optim.Adam(model.second.parameters())
    for _ in range(2):
        model(batch()).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
    return weights(model)


@scenario(steps=2, samples=4)
def optimizer_in_backward():
    model = nn.Linear(4, 1)
    optimizers = {weight: torch.optim.SGD([weight], 0.1) for weight in model.parameters()}
    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(lambda weight: optimizers[weight].step())
    for (x,) in loader(2):
        model(x).sum().backward()
    return weights(model)


@scenario(train=["optimizer(forward backward forward backward)"] * 2)
def closure():
    model, optimizer = net_and_optimizer(torch.optim.LBFGS, max_iter=2)

    def loss():
        optimizer.zero_grad()
        value = model(batch()).pow(2).sum()
        value.backward()
        return value

    for _ in range(2):
        optimizer.step(loss)
    return weights(model)


@scenario(train=[STEP] * 2)
def subclass_with_a_scheduler():
    class Mine(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    net_and_optimizer()
    model, optimizer = net_and_optimizer(Mine)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    for _ in range(2):
        update(model, optimizer, batch())
        scheduler.step()
    return weights(model), scheduler.get_last_lr()


@scenario(train=[STEP, f"forward {STEP}"])
def caught_error():
    model, optimizer = net_and_optimizer()
    update(model, optimizer, batch())
    with contextlib.suppress(RuntimeError):
        model(torch.ones(2, 5))
    update(model, optimizer, batch())
    return weights(model)


@scenario(train=[FIRST, LAST] * 2)
def activation_checkpointing():
    model, optimizer = net_and_optimizer()
    for reentrant in (False, True):
        for (x,) in loader(2):
            checkpoint(model, x.requires_grad_(), use_reentrant=reentrant).sum().backward()
            optimizer.step()
    return weights(model)


@scenario(train=[STEP] * 2)
def backward_on_autograds_threads():
    """Past 60 nested passes, autograd moves to a thread of its own, as it does for every GPU."""
    layer = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)

    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.threads = layer, set()

        def forward(self, x, depth=70):
            self.threads.add(threading.get_ident())
            return checkpoint(self, self.layer(x), depth - 1, use_reentrant=True) if depth else x * 2

    model = Deep()
    for _ in range(2):
        update(model, optimizer, batch())
    assert len(model.threads) > 1
    return weights(model), digest(layer.weight.grad)


@scenario(train=[FIRST, LAST] * 2, eval=["data data forward", "data forward data"] * 2, samples=8)
def evaluation_after_each_epoch():
    model, optimizer = net_and_optimizer()
    scores = []
    for _ in range(2):
        model.train()
        for (x,) in loader(2):
            update(model, optimizer, x)
        model.eval()
        with torch.no_grad():
            scores += [model(x) for (x,) in loader(2)]
    return weights(model), digest(*scores)


@scenario(train=[], eval=["forward"] * 3)
def inference_without_a_loader():
    model = Net().eval()
    with torch.inference_mode():
        return digest(*[model(batch()) for _ in range(3)])


@scenario(train=[f"forward {STEP}"] * 3, samples=6)
def teacher_and_student():
    teacher, (student, optimizer) = Net().eval(), net_and_optimizer()
    for _ in range(3):
        with torch.no_grad():
            target = teacher(batch())
        (student(batch()) - target).sum().backward()
        optimizer.step()
    return weights(teacher, student)


@scenario(train=[FIRST, LAST])
def in_a_thread():
    model, optimizer = net_and_optimizer()
    thread = threading.Thread(target=lambda: [update(model, optimizer, x) for (x,) in loader(2)])
    thread.start()
    thread.join()
    return weights(model)


@scenario(train=[STEP] * 3, samples=6)
def loading_in_a_thread():
    model, optimizer = net_and_optimizer()
    ready = queue.Queue()
    threading.Thread(target=lambda: [ready.put(x) for (x,) in loader(3)]).start()
    for _ in range(3):
        update(model, optimizer, ready.get())
    return weights(model)


class Transformed(Dataset):
    def __init__(self, bad=None):
        self.bad, self.transform = bad, nn.LayerNorm(4, elementwise_affine=False)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if index == self.bad:
            raise ValueError("bad sample")
        return {"x": self.transform(torch.rand(4))}


@scenario(train=[FIRST, LAST] * 8, samples=32)
def loader_workers():
    model, optimizer = net_and_optimizer()
    for options in (
        {},
        {"num_workers": 2},
        {"num_workers": 1, "persistent_workers": True},
        {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ):
        data = DataLoader(Transformed(), batch_size=2, shuffle=True, **options)
        for _ in range(2):
            for samples in data:
                update(model, optimizer, samples["x"])
    return weights(model), digest(torch.rand(1))


@scenario(train=[])
def loader_keeps_its_manners():
    import multiprocessing

    iterator = iter(loader(2))
    for _ in loader(2, num_workers=1):
        break
    workers = len(multiprocessing.active_children())
    try:
        list(DataLoader(Transformed(bad=3), 2, num_workers=1))
    except ValueError as error:
        return type(iterator).__name__, len(iterator), iter(iterator) is iterator, workers, "bad sample" in str(error)
    raise AssertionError("the worker's error was lost")


@scenario(train=[STEP, f"{STEP} checkpoint checkpoint checkpoint_load checkpoint_load"], loose=[])
def checkpoints():
    import pickle

    from safetensors.torch import load_file, save_file

    model, optimizer = net_and_optimizer()
    update(model, optimizer, batch())
    pickle.dumps(batch())
    update(model, optimizer, batch())
    torch.save(model.state_dict(), "model.pt")
    save_file(model.state_dict(), "model.safetensors")
    return digest(*torch.load("model.pt").values(), *load_file("model.safetensors").values())


@scenario(train=["forward backward"] * 2)
def manual_update_with_gradients_from_grad():
    model = Net()
    for _ in range(2):
        gradients = torch.autograd.grad(model(batch()).sum(), list(model.parameters()))
        for weight, gradient in zip(model.parameters(), gradients, strict=True):
            weight.data -= 0.1 * gradient
    return weights(model)


@scenario(train=["data data augment forward backward", "data augment forward backward"], samples=4)
def manual_update_with_markers():
    model = Net()
    for (x,) in loader(2):
        with otel_framework.step():
            with otel_framework.phase("augment"):
                x = x.flip(0)
            model(x).sum().backward()
    return digest(*(weight.grad for weight in model.parameters()))


@scenario(train=[f"augment {STEP} log"] * 3)
def marked_phases_in_inferred_steps():
    model, optimizer = net_and_optimizer()
    for _ in range(3):
        with otel_framework.phase("augment"):
            x = batch()
        update(model, optimizer, x)
        with otel_framework.phase("log"):
            pass
    return weights(model)


@scenario(steps=1)
def nothing_is_kept_alive():
    gc.disable()
    model, optimizer = net_and_optimizer()
    x = next(iter(loader(1)))[0]
    update(model, optimizer, x)
    with contextlib.suppress(RuntimeError):
        model(x.t())
    references = [weakref.ref(each) for each in (model, optimizer, x)]
    del model, optimizer, x
    alive = [reference() is not None for reference in references]
    assert not any(alive)
    return alive
