"""The three layers of memory, in words."""

from otel_framework import wording
from otel_framework.analysis.summary import MemoryLayers
from otel_framework.snapshot.memory import GpuReading, HostMemory, Memory


def rows(memory: Memory | MemoryLayers) -> list[tuple[str, str]]:
    found = []
    for model in memory.model or ():
        parts = {"weights": model.weights, "gradients": model.gradients, "optimizer state": model.optimizer}
        figures = ", ".join(f"{wording.size(size)} of {name}" for name, size in parts.items() if size)
        found.append((f"model on {model.device}" if model.device else "model", figures))
    for each in memory.allocators or ():
        sizes = {"allocated": each.allocated, "reserved": each.reserved, "peak": each.peak}
        figures = ", ".join(f"{wording.size(size)} {name}" for name, size in sizes.items() if size is not None)
        found.append((f"{each.framework} on {each.device}", figures))
    host, gpus = memory.host or HostMemory(), memory.gpus or ()
    places = [(gpu.process, f"on {gpu.name}") for gpu in gpus]
    places += [(host.resident, "on the host"), (host.workers, "in loader workers")]
    found.append(("this process", ", ".join(f"{wording.size(used)} {place}" for used, place in places if used)))
    found += [(f"{gpu.name}, {gpu.model}", _device(gpu)) for gpu in gpus]
    return [row for row in found if row[1]]


def _device(gpu: GpuReading) -> str:
    parts = [] if gpu.limit is None else [f"{wording.size(gpu.used or 0)} of {wording.size(gpu.limit)} used"]
    parts += [] if gpu.busy is None else [f"{wording.share(gpu.busy)} busy"]
    parts += [f"{value:.0f} {unit}" for value, unit in ((gpu.watts, "W"), (gpu.celsius, "°C")) if value is not None]
    return ", ".join(parts + [f"throttled ({reason})" for reason in gpu.throttled])
