"""A GPU that is lost, that has had errors during the job, or whose lowered clocks slow a rank."""

from collections.abc import Iterator, Sequence

from otel_framework import wording
from otel_framework.findings.detectors import slowdown, straggler
from otel_framework.findings.finding import Detector, Finding, at_once
from otel_framework.names import DATA
from otel_framework.snapshot.memory import GpuHealth
from otel_framework.snapshot.process import Snapshot

KIND = "gpu_health"
LEAST_SAMPLES, DEGRADED_SHARE = 3, 1 / 3
# A program's own fault, perhaps another user's; the clean-up after one; and a notice that memory has been retired.
NOT_THE_GPUS_FAULT = frozenset({13, 31, 43, 45, 63, 68, 109})
REPLACE_ADVICE = "Restart from a checkpoint on another node, and have this one checked. `dmesg` there says more."
ERRORS_ADVICE = f"Results from after the errors may be wrong. {REPLACE_ADVICE}"
COOLING_ADVICE = "Have that GPU's cooling and power supply checked. `nvidia-smi -q -d PERFORMANCE` gives the reason."


def find(ranks: Sequence[Snapshot]) -> list[Finding]:
    found = {}
    for rank in ranks:
        for gpu in rank.memory.health:
            for cause, fault, advice, culprit in _faults(gpu, rank, ranks):
                message = f"{gpu.name} on {rank.host} {fault}."
                evidence = {"cause": cause, "gpu": gpu.id, "host": rank.host, "subject": f"{gpu.id} {cause}"}
                found[gpu.id, cause] = Finding(KIND, message, advice, culprit, evidence=evidence)
    return list(found.values())


def _faults(
    gpu: GpuHealth, reporter: Snapshot, ranks: Sequence[Snapshot]
) -> Iterator[tuple[str, str, str, int | None]]:
    xids = [code for code in gpu.xids if code not in NOT_THE_GPUS_FAULT]
    is_degraded = gpu.degraded >= max(LEAST_SAMPLES, DEGRADED_SHARE * gpu.samples)
    if not (gpu.lost or gpu.new_errors or xids or is_degraded):
        return
    users = [rank.rank for rank in ranks if rank.host == reporter.host and _uses(rank, gpu)]
    user = users[0] if len(users) == 1 else None
    if gpu.lost:
        yield "lost", "is lost: the driver can no longer reach it", REPLACE_ADVICE, user
    others = (each for rank in ranks if rank.host == reporter.host for each in rank.memory.gpus if each.process)
    if not users and gpu.id in reporter.memory.visible and any(others):  # the job is known to use only other GPUs
        return
    if gpu.new_errors:
        errors = wording.count(gpu.new_errors, "uncorrected error")
        yield "uncorrected_errors", f"gained {errors} in its memory during the job", ERRORS_ADVICE, user
    if xids:
        yield "xid", f"reported {' and '.join(f'Xid {code}' for code in xids)}", REPLACE_ADVICE, user
    if is_degraded and (slow := _slowed(users, ranks)) is not None:
        how = f"was throttled by heat or hardware in {gpu.degraded:,} of {gpu.samples:,} readings"
        yield "throttled", f"{how}, and {slow[1]}", COOLING_ADVICE, slow[0]


def _uses(rank: Snapshot, gpu: GpuHealth) -> bool:
    """It holds memory there, or can see no other GPU."""
    held = [each.id for each in rank.memory.gpus if each.process]
    return gpu.id in held or rank.memory.visible == (gpu.id,)


def _slowed(users: list[int], ranks: Sequence[Snapshot]) -> tuple[int | None, str] | None:
    for finding in straggler.find(ranks):
        if finding.rank in users and finding.phase != DATA:
            return finding.rank, f"the other ranks wait for rank {finding.rank}, which uses it"
    slower = (rank for rank in ranks if rank.rank in users and slowdown.find(rank) and not slowdown.culprit(rank))
    return next(((rank.rank, "the steps that run on it have become slower") for rank in slower), None)


DETECTOR = Detector(
    KIND,
    15,
    "A GPU is lost, has had errors during the job, or is throttled so that a rank is slow. "
    "See [GPU health](memory.md#gpu-health).",
    find,
    is_confirmed=at_once,
    looks_for="faulty GPUs",
    why_unchecked=lambda ranks: None if any(rank.memory.health for rank in ranks) else "no NVIDIA GPU was read",
)
