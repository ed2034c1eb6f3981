"""A process's memory, in bytes, and its GPUs. None is unknown."""

from collections.abc import Mapping

from msgspec import Struct, field

HOST, WORKERS = "host", "workers"  # owners of memory, besides devices

TrendPoints = tuple[tuple[int, int], ...]  # training steps so far, and bytes


class AllocatorMemory(Struct, frozen=True):
    framework: str
    device: str
    allocated: int
    reserved: int | None = None
    peak: int | None = None
    limit: int | None = None


class HostMemory(Struct, frozen=True):
    resident: int | None = None
    workers: int | None = None  # what the loader workers share with no other process
    limit: int | None = None


class GpuReading(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    model: str
    process: int | None = None  # held by this process and its workers
    used: int | None = None
    limit: int | None = None
    watts: float | None = None
    celsius: float | None = None
    busy: float | None = None
    throttled: tuple[str, ...] = ()


class KeptObjects(Struct, frozen=True):
    """What one line made, and the job kept, in each step."""

    function: str
    file: str
    line: int
    tensors: float  # objects of the size of a tensor's Python object
    bytes: float  # that Python or NumPy allocated, which leaves out a tensor's storage
    objects: float


class AllocationTrace(Struct, frozen=True):
    steps: int  # for which allocations were traced
    kept: tuple[KeptObjects, ...]


class Memory(Struct, frozen=True):
    allocators: tuple[AllocatorMemory, ...] = ()
    host: HostMemory = HostMemory()
    gpus: tuple[GpuReading, ...] = ()
    trend: Mapping[str, TrendPoints] = field(default_factory=dict)  # by owner
    absent: Mapping[str, str] = field(default_factory=dict)  # the readings that could not be taken, and why
    traced: AllocationTrace | None = None  # once growth has been seen
