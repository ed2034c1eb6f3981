"""How a PyTorch job starts its ranks, joins them and loads a checkpoint."""

import sys
from itertools import islice
from traceback import walk_stack
from typing import Any

import torch

from otel_framework.instrumentor import Hooks


def attach(hooks: Hooks) -> None:
    startup = hooks.startup
    # Not torch.load itself, whose warnings name its caller.
    for function in ("_load", "_legacy_load"):
        startup.load(f"torch:serialization.{function}", unless=_unpickling_a_storage)
    startup.load("safetensors.torch:load_file")
    startup.launcher("torch.multiprocessing.spawn:ProcessContext.__init__")
    startup.rank_entry("torch.multiprocessing.spawn:_wrap", index=lambda args: args[1])
    if torch.distributed.is_available():
        startup.load("torch.distributed.checkpoint:state_dict_loader._load_state_dict")
        startup.launcher("torch.distributed.launcher.api:LaunchConfig.__post_init__")
        startup.rendezvous(
            "torch:distributed.init_process_group",
            "torch:distributed.distributed_c10d.init_process_group",
            placement=lambda args, kwargs: (kwargs.get("rank"), kwargs.get("world_size")),
        )


def _unpickling_a_storage(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Unpickling any tensor calls torch.load."""
    return any(frame.f_code.co_name == "_load_from_bytes" for frame, _ in islice(walk_stack(sys._getframe(1)), 8))
