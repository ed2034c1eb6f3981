"""Every telemetry name, declared once. Users' queries depend on them, so none may change."""

from dataclasses import dataclass

SCOPE = "otel_framework"

TRAIN = "train"
EVAL = "eval"

DATA = "data"
FORWARD = "forward"
BACKWARD = "backward"
OPTIMIZER = "optimizer"
CHECKPOINT = "checkpoint"
COMPILE = "compile"
COMPUTE = "compute"
OTHER = "other"

ATTRIBUTES: dict[str, tuple[str, str]] = {}


def _attribute(name: str, found_on: str, meaning: str) -> str:
    ATTRIBUTES[name] = found_on, meaning
    return name


RUN_ID = _attribute("ml.run.id", "resource", "The run; also the name of its folder.")
RUN_ATTEMPT = _attribute("ml.run.attempt", "resource", "Restarts so far, from 0.")
RANK = _attribute("ml.rank", "resource", "The process's rank; 0 in a single-process job.")
LOCAL_RANK = _attribute("ml.local_rank", "resource", "Its rank on its node. Absent where unknown.")
WORLD_SIZE = _attribute("ml.world_size", "resource", "The number of ranks.")
STEP_NUMBER = _attribute("ml.step.number", "step spans, your spans", "From 0, for each kind apart.")
STEP_KIND = _attribute("ml.step.kind", "metrics, your spans", "`train` or `eval`.")
STEP_KEPT = _attribute(
    "ml.step.kept", "step spans", "Why it is a trace: `failed`, `first`, `slow`, `periodic`, `last` or `all`."
)
STEP_SAMPLES = _attribute("ml.step.samples", "step spans", "Samples in the step. Absent where unknown.")
STEP_COUNT = _attribute("ml.step.count", "step spans", "The steps in this span, where one call ran several.")
STEP_DROPPED = _attribute("ml.step.dropped_spans", "step spans", "Phase and API spans past the caps of one step.")
FRAMEWORK = _attribute("ml.framework", "step spans", "The framework that ran the step.")
PHASE = _attribute("ml.phase", "`ml.phase.duration`, findings", "The phase; `other` is the rest of the step.")
PHASE_PARENT = _attribute("ml.phase.parent", "`ml.phase.duration`", "`data`, on a phase of yours inside a fetch.")
PHASE_TARGET = _attribute(
    "ml.phase.target",
    "phase spans, `ml.recompile.duration`",
    "The model's or optimizer's class, or the compiled function.",
)
API_NAME = _attribute("ml.api.name", "API metrics", "The API's dotted name, or a layer's path.")
API_ARGUMENTS = _attribute("ml.api.arguments", "API spans", "Shapes, dtypes and scalars, as in a call line.")
DEVICE = _attribute("ml.device", "API spans", "Where its first tensor is. Absent where unknown.")
DROP_REASON = _attribute("ml.drop.reason", "`ml.telemetry.dropped`", "Which limit or fault dropped it.")
RUN_STATUS = _attribute("ml.run.status", "`ml.run.end`", "`finished`, `failed`, `interrupted` or `exited`.")
FINDING_KIND = _attribute("ml.finding.kind", "`ml.finding`", "The kind of finding, as in `summary --json`.")


@dataclass(frozen=True)
class Metric:
    name: str
    instrument: str
    unit: str
    meaning: str


STEPS = Metric("ml.steps", "counter", "{step}", "Steps; one counts when its update ends.")
SAMPLES = Metric("ml.samples", "counter", "{sample}", "Samples in the counted steps.")
STEP_DURATION = Metric("ml.step.duration", "histogram", "s", "Host time of every step.")
PHASE_DURATION = Metric(
    "ml.phase.duration", "histogram", "s", "Host time that a step spent in a phase, less the phases inside it."
)
RECOMPILE_DURATION = Metric(
    "ml.recompile.duration", "histogram", "s", "Time that a step spent compiling what an earlier step had compiled."
)
API_CALLS = Metric("ml.api.calls", "counter", "{call}", "Calls of each traced API.")
API_DURATION = Metric("ml.api.duration", "histogram", "s", "Host time of every such call, with the calls inside it.")
DROPPED = Metric("ml.telemetry.dropped", "counter", "{item}", "Spans, points and log records that were dropped.")
METRICS = (STEPS, SAMPLES, STEP_DURATION, PHASE_DURATION, RECOMPILE_DURATION, API_CALLS, API_DURATION, DROPPED)

RUN_START = "ml.run.start"
RUN_END = "ml.run.end"
FINDING = "ml.finding"
