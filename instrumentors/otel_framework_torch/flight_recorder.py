"""Reads PyTorch's own record of the collectives that this rank has issued, which is on by default."""

import json
import pickle
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

from otel_framework.instrumentor import IssuedCollective, ProcessGroup, written_frames

DUMPS = ("_dump_nccl_trace", "_dump_fr_trace")  # the second has gloo's
BEFORE, AFTER = 3, 3  # collectives that are kept on each side of the first that is not done
# In the others, each rank may pass other sizes.
_SAME_SIZES = ("all_reduce", "broadcast", "reduce", "all_gather")
_PUBLIC_NAMES = {
    "all_reduce_barrier": "barrier",
    "_all_gather_base": "all_gather",
    "_reduce_scatter_base": "reduce_scatter",
}


def process_groups() -> Iterator[ProcessGroup]:
    c10d = getattr(torch._C, "_distributed_c10d", None)
    for dump in filter(None, (getattr(c10d, name, None) for name in DUMPS)):
        yield from _groups(pickle.loads(dump(True, True, False)))


def _groups(dump: dict[str, Any]) -> Iterator[ProcessGroup]:
    by_group: dict[tuple[str, str], dict[int, dict[str, Any]]] = defaultdict(dict)
    for entry in dump.get("entries", ()):
        if not entry.get("is_p2p"):  # of those that were launched together, the last stands for all
            by_group[tuple(entry["process_group"])][entry["collective_seq_id"]] = entry
    for (name, description), by_sequence in by_group.items():
        entries = list(by_sequence.values())
        pending = next((at for at, entry in enumerate(entries) if not _is_done(entry)), len(entries) - 1)
        kept = [*entries[max(0, pending - BEFORE) : pending + AFTER + 1], *entries[pending + AFTER + 1 :][-1:]]
        ranks = () if description == "default_pg" else json.loads(dump["pg_config"].get(name, {}).get("ranks") or "[]")
        yield ProcessGroup(name, description, tuple(ranks) or None, tuple(map(_collective, kept)))


def _is_done(entry: dict[str, Any]) -> bool:
    """Some versions never mark gloo's as completed."""
    timed_out = entry["profiling_name"].startswith("nccl") and entry["state"] != "completed"
    return entry["state"] == "completed" or (entry["retired"] and not timed_out)


def _collective(entry: dict[str, Any]) -> IssuedCollective:
    name, tensors = entry["profiling_name"].rpartition(":")[2], None
    operation = _PUBLIC_NAMES.get(name, name)
    if operation in _SAME_SIZES:
        described = zip(entry.get("input_dtypes", ()), entry["input_sizes"], strict=False)
        tensors = ", ".join(f"{dtype}{list(shape)}" for dtype, shape in described)[:200]
    stack = written_frames((frame["filename"], frame["line"], frame["name"]) for frame in entry.get("frames", ()))
    return IssuedCollective(entry["collective_seq_id"], operation, _is_done(entry), tensors, stack or None)
