"""A profile's views, as the run folder stores them and `summary --json` prints them. Times are in microseconds."""

from msgspec import Struct


class Spread(Struct, frozen=True):
    mean: float
    sd: float | None
    min: float
    max: float


class Part(Struct, frozen=True):
    name: str
    total_us: float
    share: float = 0.0


class DeviceTime(Struct, frozen=True):
    name: str
    compute_us: float
    communication_us: float
    copies_us: float
    idle_us: float


class Overview(Struct, frozen=True, kw_only=True):
    steps: int
    eval_steps_between: int = 0
    step_us: Spread | None
    total_us: float
    parts: tuple[Part, ...]
    averaged_devices: int | None = None  # if the parts are an average over several
    devices: tuple[DeviceTime, ...] = ()  # if there are several


class Operator(Struct, frozen=True):
    name: str
    type: str | None
    on: str  # `host` or `device`
    count: int
    total_us: float
    self_us: float | None


class StepWait(Struct, frozen=True):
    number: int
    duration_us: float
    wait_us: float


class InputPipeline(Struct, frozen=True):
    wait_us: float | None
    share: float | None
    steps: tuple[StepWait, ...]
    stages: tuple[Operator, ...]


class Kernel(Struct, frozen=True):
    name: str
    count: int
    total_us: float
    min_us: float
    max_us: float


class CollectiveOperation(Struct, frozen=True, omit_defaults=True):
    name: str
    count: int
    total_us: float
    wait_us: float | None = None
    transit_us: float | None = None
    bytes: int | None = None


class Link(Struct, frozen=True):
    source: int
    target: int
    transport: str
    bytes: int
    time_us: float


class Communication(Struct, frozen=True):
    operations: tuple[CollectiveOperation, ...]
    links: tuple[Link, ...]


class Profile(Struct, frozen=True, kw_only=True):
    id: str
    error: str | None = None
    rank: int
    started: float | None
    file: str
    format: str
    notes: tuple[str, ...]
    overview: Overview
    input_pipeline: InputPipeline
    operators: tuple[Operator, ...]
    kernels: tuple[Kernel, ...]
    communication: Communication | None
    dropped_spans: int
