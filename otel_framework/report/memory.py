"""The three layers of memory, in words."""

from typing import Any

from otel_framework.analysis import wording


def rows(memory: dict[str, Any]) -> list[tuple[str, str]]:
    found = []
    for allocator in memory.get("allocators", ()):
        known = (name for name in ("allocated", "reserved", "peak") if allocator[name] is not None)
        figures = ", ".join(f"{wording.size(allocator[name])} {name}" for name in known)
        found.append((f"{allocator['framework']} on {allocator['device']}", figures))
    host, gpus = memory.get("host", {}), memory.get("gpus", ())
    places = [(gpu.get("process"), f"on {gpu['name']}") for gpu in gpus]
    places += [(host.get("resident"), "on the host"), (host.get("workers"), "in loader workers")]
    found.append(("this process", ", ".join(f"{wording.size(used)} {place}" for used, place in places if used)))
    found += [(f"{gpu['name']}, {gpu['model']}", _device(gpu)) for gpu in gpus]
    return [row for row in found if row[1]]


def _device(gpu: dict[str, Any]) -> str:
    parts = [f"{wording.size(gpu['used'])} of {wording.size(gpu['limit'])} used"] if "limit" in gpu else []
    parts += [f"{wording.share(gpu['busy'])} busy"] if "busy" in gpu else []
    parts += [f"{gpu[key]:.0f} {unit}" for key, unit in (("watts", "W"), ("celsius", "°C")) if key in gpu]
    return ", ".join(parts + [f"throttled ({reason})" for reason in gpu.get("throttled", ())])
