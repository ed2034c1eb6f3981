"""Whether a CUDA graph is being captured. A wait for the GPU, or a question about an event, on any thread ends that."""

from threading import get_ident

import torch

from otel_framework.instrumentor import Hooks

_threads: set[int] = set()


def attach(hooks: Hooks) -> None:
    graph = "torch:cuda.CUDAGraph"
    hooks.observe(f"{graph}.capture_begin", after=lambda args, result: _threads.add(get_ident()))
    # `torch.cuda.graph` may end a capture in two calls, without `capture_end`.
    for end in ("capture_end", "capture_end_pre"):
        if hasattr(torch.cuda.CUDAGraph, end):
            hooks.finally_(f"{graph}.{end}", after=lambda: _threads.discard(get_ident()))


def is_on() -> bool:
    return bool(_threads or torch.cuda.is_current_stream_capturing())
