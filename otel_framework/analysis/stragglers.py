"""Finds the ranks that the others wait for. It compares durations only, since the nodes' clocks differ."""

from dataclasses import dataclass, replace
from statistics import median_low

from otel_framework.analysis import wording
from otel_framework.analysis.finding import Finding
from otel_framework.names import BACKWARD, CHECKPOINT, COLLECTIVE, COMPILE, COMPUTE, DATA, OTHER
from otel_framework.runs.reader import Process

LEAST_STEPS = 10
# The share of a step, with the seconds in all, that a rank must cost: a smaller share needs more evidence.
THRESHOLDS = ((0.1, 2.0), (0.25, 0.5))
WAITS = (COLLECTIVE, COMPUTE)  # a compiled step holds its own collectives
CHORES = (CHECKPOINT, COMPILE)  # often one rank's by design
ADVICE = {
    DATA: "Look at that rank's shard of the data, and at its node's disks and loader processes.",
    OTHER: "Look for work that only this rank does between steps, such as logging.",
}
USUAL_ADVICE = "Compare its batches' sizes, and its GPU's throttling. If the fault follows the node, replace the node."


@dataclass(frozen=True)
class RankTime:
    """A rank's usual training step, in seconds."""

    rank: int
    host: str
    status: str
    steps: int
    own_s: float
    wait_s: float
    on_device: bool
    phases: dict[str, float]


def rank_times(ranks: list[Process]) -> list[RankTime]:
    timed = [process for process in ranks if process.totals.train.duration]
    on_device = all(process.totals.train.on_device for process in timed)
    return [_rank_time(process, on_device) for process in timed]


def _rank_time(process: Process, on_device: bool) -> RankTime:
    train, state, phases = process.totals.train, process.state, dict[str, float]()
    usual = {key: train.device_seconds(key) or 0 for key in train.on_device} if on_device else train.usual_phases()
    for (name, parent), seconds in usual.items():
        phase = name if name == COLLECTIVE else parent or name
        phases[phase] = phases.get(phase, 0) + seconds
    if on_device:  # the device has no marks between the phases
        phases[OTHER] = max(0, sum(train.usual_phases().values()) - sum(phases.values()))
    own = sum(seconds for phase, seconds in phases.items() if phase not in WAITS + CHORES)
    wait = sum(phases.get(phase, 0) for phase in WAITS)
    return RankTime(state.rank, state.host, process.status, train.steps, own, wait, on_device, phases)


def find_stragglers(ranks: list[Process]) -> list[Finding]:
    times = [each for each in rank_times(ranks) if each.steps >= LEAST_STEPS]
    if len(times) < 2:
        return []
    found = _stragglers(ranks, times)
    if found or any(each.wait_s for each in times):
        return found
    # No wait was seen, so it may be inside the backward pass, where data-parallel training usually has it.
    hidden = [_with_a_wait(each, BACKWARD) for each in times]
    return [finding for finding in _stragglers(ranks, hidden) if (finding.evidence or {})["others_wait_s"]]


def _with_a_wait(time: RankTime, phase: str) -> RankTime:
    wait, phases = time.phases.get(phase, 0), {name: spent for name, spent in time.phases.items() if name != phase}
    return replace(time, own_s=time.own_s - wait, wait_s=wait, phases=phases)


def _stragglers(ranks: list[Process], times: list[RankTime]) -> list[Finding]:
    by_rank = {process.state.rank: process for process in ranks}
    typical = sorted(times, key=lambda each: each.own_s)[(len(times) - 1) // 2]
    names = {phase for each in times for phase in each.phases}.difference(WAITS + CHORES)
    usual = {phase: median_low(each.phases.get(phase, 0) for each in times) for phase in names}
    found = []
    for time in sorted(times, key=lambda each: -each.own_s):
        behind, step = time.own_s - typical.own_s, time.own_s + time.wait_s
        if any(behind >= share * step and behind * time.steps >= seconds for share, seconds in THRESHOLDS):
            phase = max(names, key=lambda name: time.phases.get(name, 0) - usual[name])
            bursts = _in_bursts(by_rank[time.rank], by_rank[typical.rank], phase, behind)
            found.append(_finding(time, typical, phase, usual[phase], bursts, by_rank[time.rank].asynchronous))
    return found


def _in_bursts(slow: Process, typical: Process, phase: str, behind: float) -> bool:
    """Whether its median step is much like the others'."""
    spent = [process.totals.train.phases.get((phase, None)) for process in (slow, typical)]
    return bool(spent[0] and spent[1] and spent[0].quantile(0.5) - spent[1].quantile(0.5) < behind / 3)


def _finding(time: RankTime, typical: RankTime, phase: str, usual: float, bursts: bool, device: str | None) -> Finding:
    behind, spent = time.own_s - typical.own_s, time.phases.get(phase, 0)
    cost = min(behind, max(0, typical.wait_s - time.wait_s))
    share = cost / (typical.own_s + typical.wait_s) if cost else 0
    message = (
        f"Rank {time.rank}, on {time.host}, is slow in {phase}{', in bursts' * bursts}: "
        f"{wording.duration(spent)} a step{' on average' * bursts}, where the others take {wording.duration(usual)}."
    )
    if cost > behind / 4:
        message += (
            f" They wait {wording.duration(cost)} a step for it: {wording.share(share)} of their time,"
            f" {wording.duration(cost * time.steps)} so far."
        )
    else:
        message += " No wait of theirs for it was seen; if they are separate jobs, this may be as intended."
    if time.on_device:
        message += " These are device times."
    elif device:
        message += f" Unconfirmed: this is host time, and {device} may be busy meanwhile."
    evidence = {"behind_s": behind, "others_wait_s": cost, "share": share, "bursts": bursts, "host": time.host}
    return Finding("straggler", message, ADVICE.get(phase, USUAL_ADVICE), time.rank, phase=phase, evidence=evidence)
