"""What is wrong with a job: each finding has its evidence, and what to try next."""

from otel_framework.analysis import wording
from otel_framework.analysis.finding import Finding
from otel_framework.analysis.growth import find_growth
from otel_framework.analysis.slow_steps import find_slow_steps
from otel_framework.analysis.stoppages import find_stoppages
from otel_framework.analysis.stragglers import find_stragglers
from otel_framework.names import COMPILE, DATA
from otel_framework.runs.layout import HOST, WORKERS
from otel_framework.runs.reader import Process
from otel_framework.runs.totals import Distribution

INPUT_BOUND_SHARE = 0.2
INPUT_BOUND_STEPS = 10
INPUT_BOUND_SECONDS = 0.001  # a shorter wait is the cost of any iterator
RECOMPILES = 3  # fewer are warm-up: the optimizer's state appears, or an epoch ends with a short batch
RECOMPILING_SHARE = 0.01


def find(ranks: list[Process]) -> list[Finding]:
    """The culprit of each kind comes first."""
    by_wait = sorted(ranks, key=lambda process: -_input_wait(process)[0])
    by_compiling = sorted(ranks, key=lambda process: -sum(spent.total for _, spent in _recompiles(process)))
    growing = sorted(
        filter(None, map(_memory_growth, ranks)), key=lambda each: -(each.evidence or {})["bytes_per_step"]
    )
    habits = filter(None, [*growing, *map(_recompiling, by_compiling), *map(_input_bound, by_wait)])
    return [*find_stoppages(ranks), *find_stragglers(ranks), *habits, *find_slow_steps(ranks)]


def _memory_growth(process: Process) -> Finding | None:
    if (growth := find_growth(process.state.memory)) is None:
        return None
    owner = {HOST: "Host memory", WORKERS: "The loader workers' memory"}.get(growth.owner, f"Memory on {growth.owner}")
    message = f"{owner} grows by {wording.size(growth.bytes_per_step)} a step, and is at {wording.size(growth.used)}."
    if growth.steps_left is not None:
        message += (
            f" At that rate, the limit is about {wording.count(int(float(f'{growth.steps_left:.2g}')), 'step')} away."
        )
    advice = "Look for a list, total or cache that keeps something of each step. Keep a loss as a number, not a tensor."
    if growth.owner == WORKERS:
        advice = "Keep the dataset's index in arrays, not Python lists: workers copy each object that they touch."
    return Finding("memory_growth", message, advice, process.state.rank, evidence=growth._asdict())


def _input_wait(process: Process) -> tuple[float, float]:
    """The share of step time that is spent waiting for data, and the seconds a step."""
    train = process.totals.train
    if train.duration is None or train.duration.count < INPUT_BOUND_STEPS:
        return 0, 0
    waited = sum(usual for key, usual in train.usual_phases().items() if DATA in key)
    step = (train.duration.total - train.duration.most) / (train.duration.count - 1)
    return (min(waited / step, 1), waited) if step > 0 else (0, 0)


def _input_bound(process: Process) -> Finding | None:
    share, each = _input_wait(process)
    if share < INPUT_BOUND_SHARE or each < INPUT_BOUND_SECONDS:
        return None
    message = f"{wording.share(share)} of a usual step is spent waiting for data ({wording.duration(each)} a step)."
    train = process.totals.train
    if waits := [train.device_seconds(key) or 0 for key in train.on_device if DATA in key]:
        # The device passes a fetch in no time, unless it has run out of work.
        if sum(waits) / each * share < INPUT_BOUND_SHARE:
            return None
        message += f" By its own clock, the device waits {wording.duration(sum(waits))} a step."
    elif device := process.asynchronous:
        message += f" Unconfirmed: this is host time, and {device} may be busy meanwhile."
    advice = "Load in parallel (num_workers, num_parallel_calls), fetch ahead, or cache the preprocessed samples."
    return Finding("input_bound", message, advice, process.state.rank, phase=DATA)


def _recompiles(process: Process) -> list[tuple[str, Distribution]]:
    """What was compiled again and again, the dearest first."""
    kinds = process.totals.train, process.totals.eval
    found = [(name, spent) for kind in kinds for name, spent in kind.recompiles.items() if spent.count >= RECOMPILES]
    return sorted(found, key=lambda pair: -pair[1].total)


def _recompiling(process: Process) -> Finding | None:
    found = _recompiles(process)
    total = process.totals.seconds_in_steps
    spent = sum(each.total for _, each in found)
    if not found or not total or spent < RECOMPILING_SHARE * total:
        return None
    name, worst = found[0]
    others = f", as were {wording.count(len(found) - 1, 'other function')}" if found[1:] else ""
    message = (
        f"{name} was compiled again in {wording.count(worst.count, 'step')}{others}. "
        f"That took {wording.duration(spent)}, {wording.share(spent / total)} of the time in steps."
    )
    advice = "Pad batches to a few fixed shapes, pass changing numbers as tensors, and make the function only once."
    return Finding("recompiling", message, advice, process.state.rank, phase=COMPILE)
