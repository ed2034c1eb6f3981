"""What hooks in native code could gain at most. Run it under `opentelemetry-instrument`; it needs a C compiler.

The prototype only reads the clock. It describes no call, reads no signal, and does not hide from torch.compile.
"""

import ctypes
import random
import statistics
import subprocess
import sysconfig
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torch.utils.data.dataloader import _BaseDataLoaderIter

import measured
from loops import torch_loop

SECONDS = 15
PLACES = (
    (_BaseDataLoaderIter, "__next__"),
    (nn.Module, "__call__"),
    (torch.autograd, "backward"),
    (torch.optim.SGD, "step"),
)
many = nn.Sequential(*(each for _ in range(250) for each in (nn.Linear(16, 16), nn.Tanh())))


def load():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "hooks.so")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-I", sysconfig.get_path("include"), source, "-o", library], check=True
        )
        return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("wrap", ctypes.PyDLL(library)))


def tiny_steps(done):
    torch_loop.run(30, measured.untimed, done)


def forward_passes(done):
    for _ in range(4):
        many(torch.ones(8, 16))
        done()


def usual(work):
    marks = []
    work(lambda: marks.append(time.thread_time_ns()))
    return statistics.median(after - before for before, after in pairwise(marks[len(marks) // 4 :])) / 1e3


def main():
    switch, wrap = measured.ours(), load()
    torch_loop.run(2000, measured.untimed, lambda: None)
    switch(False)
    originals = [vars(owner)[name] for owner, name in PLACES]
    ways = {"bare": originals, "ours": originals, "native": list(map(wrap, originals))}

    def timed(way, work):
        switch(False)
        for (owner, name), function in zip(PLACES, ways[way], strict=True):
            setattr(owner, name, function)
        switch(way == "ours")
        return usual(work)

    for title, work in (("A tiny step", tiny_steps), ("A forward pass of 500 modules", forward_passes)):
        rounds, end = [], time.monotonic() + SECONDS
        while time.monotonic() < end:
            rounds.append({way: timed(way, work) for way in random.sample(list(ways), len(ways))})
        ours, native = (statistics.median(each[way] - each["bare"] for each in rounds) for way in ("ours", "native"))
        bare = statistics.median(each["bare"] for each in rounds)
        print(f"{title} takes {bare:.0f} µs. Our hooks add {ours:.1f} µs, and the prototype {native:.1f} µs.")


if __name__ == "__main__":
    main()
