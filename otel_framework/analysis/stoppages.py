"""Why a job has stopped: a hang or a crash, and which rank began it."""

import re
import time

from otel_framework.analysis import wording
from otel_framework.analysis.finding import Finding
from otel_framework.analysis.stragglers import WAITS
from otel_framework.names import COLLECTIVE, COMPUTE, OTHER, TRAIN
from otel_framework.runs.layout import FAILED, LOST, RUNNING, Stall
from otel_framework.runs.reader import Process

STATE_LAG_SECONDS = 2  # by which a killed process's last state precedes its death
_LOST_A_PEER = re.compile(
    r"^Dist(Backend|Network|Store)Error|^RuntimeError: .*(gloo/|NCCL (error|comm)|by peer)|[Cc]oordination service"
)
_OUT_OF_MEMORY = "Use smaller batches with accumulation, activation checkpointing or a narrower dtype."
_VANISHED = "If nobody stopped it, look for the out-of-memory killer (dmesg), a time limit or a pre-emption."
_STUCK = "Look at what the stack waits for, and give that a time-out."
_ALL_WAIT = "Every rank is waiting: check that all make the same collective calls, then the network and the GPUs."


def find_stoppages(ranks: list[Process]) -> list[Finding]:
    hangs = _hangs(ranks)
    stopped = by_blame(ranks)
    # A hung job that someone has killed, or that has timed out, is no news.
    if not stopped or (hangs and _guilt(stopped[0]) and _standstill(stopped[0])):
        return hangs
    own_faults = [process for process in stopped[1:] if not _guilt(process)]
    crashes = [_crash(process, stopped[1:] if process is stopped[0] else []) for process in stopped[:1] + own_faults]
    return [*filter(None, crashes), *hangs]


def by_blame(ranks: list[Process]) -> list[Process]:
    """The ranks that failed or vanished, the likeliest cause first.

    One failure brings down the rest, by errors of their own or by the launcher's SIGTERM, in less time than the nodes'
    clocks differ by. So how a rank ended counts for more than when.
    """

    def order(process: Process) -> tuple[int, float]:
        state = process.state
        return _guilt(process), state.ending.time if state.ending else state.updated + STATE_LAG_SECONDS

    return sorted((process for process in ranks if process.status in (FAILED, LOST)), key=order)


def _guilt(process: Process) -> int:
    """0 for an error of its own, 1 if it vanished, and 2 if it lost a peer."""
    if (ending := process.state.ending) is None:
        return 1
    return 2 if ending.exception and _LOST_A_PEER.search(str(ending.exception)) else 0


def _crash(process: Process, others: list[Process]) -> Finding | None:
    state, steps = process.state, process.totals.train.steps
    where = state.position or ({"kind": TRAIN, "number": steps - 1} if steps and not state.ending else {})
    during = f" in {where['kind']} step {where['number']}" if where else ""
    who, advice, stack, evidence = "The job" if state.world_size == 1 else f"Rank {state.rank}", None, None, None
    if state.ending is None:
        evidence = {"status": LOST, "resident": state.memory.get("host", {}).get("resident")}
        message, advice = f"{who} vanished{during}{_last_memory(process)}.", _VANISHED
        close = [p for p in others if not p.state.ending and p.state.updated - state.updated < STATE_LAG_SECONDS]
        if close:
            message += f" So did {wording.ranks(p.state.rank for p in close)}, too soon after to tell which was first."
            named = {p.state.rank for p in close}
            others = [each for each in others if each.state.rank not in named]
    elif error := state.ending.exception:
        message, stack = f"{who} died{during} of {error}", error.stack
        advice = _OUT_OF_MEMORY if error.out_of_memory else None
    elif state.world_size > 1:
        message = f"{who} exited with status {state.ending.exit_code}{during}."
    else:
        return None
    if others:
        message += f"\nAlso stopped: {wording.ranks(each.state.rank for each in others)}."
        erring = (each.state for each in others if each.state.ending and each.state.ending.exception)
        if (first := next(erring, None)) and first.ending and not (state.ending and state.ending.exception):
            message += f" Rank {first.rank} raised {first.ending.exception!s:.200}"
    phase = where.get("phase") if state.ending is None else None
    return Finding("crash", message, advice, state.rank, where.get("number"), phase, stack, evidence)


def _last_memory(process: Process) -> str:
    memory = process.state.memory
    host = memory.get("host", {})
    held = [f"{wording.size(each['allocated'])} on {each['device']}" for each in memory.get("allocators", ())]
    if resident := host.get("resident"):
        limit = f" of the {wording.size(host['limit'])} that it could have" if host.get("limit") else ""
        held.append(f"{wording.size(resident + (host.get('workers') or 0))}{limit} on the host")
    return f", holding {' and '.join(held)}" if held else ""


def _standstill(process: Process) -> Stall | None:
    """A process that is stopped, or whose native code holds the GIL, cannot tell of its own hang."""
    state = process.state
    silent = time.time() - state.updated
    if state.hang_seconds and silent > state.hang_seconds + STATE_LAG_SECONDS and process.status == RUNNING:
        where = state.position or {"kind": TRAIN, "number": max(0, process.totals.train.steps - 1)}
        return Stall(True, silent, where["kind"], where["number"], OTHER, None)
    return state.standstill


def _hangs(ranks: list[Process]) -> list[Finding]:
    still = [(at, process) for process in ranks if (at := _standstill(process))]
    hung = {process.state.rank: at.phase for at, process in still if at.hung}
    in_a_wait = {process.state.rank for at, process in still if at.phase in WAITS}
    working = any(each.status == RUNNING and each.state.rank not in in_a_wait for each in ranks)
    # Ranks may wait long for one that is busy, as when it evaluates alone.
    if not hung or (working and all(phase in WAITS for phase in hung.values())):
        return []
    still.sort(key=lambda pair: (pair[0].phase == COLLECTIVE, pair[0].phase == COMPUTE, pair[0].number))
    waiting = [process.state.rank for at, process in still if at.phase == COLLECTIVE]
    late = [process.state.rank for at, process in still if at.phase != COLLECTIVE]
    absent = set(range(ranks[0].state.world_size)).difference(waiting, late)
    waiters, awaited = wording.ranks(waiting), wording.ranks(late or absent)
    found = []
    for at, process in still:
        state = process.state
        who = "The job" if state.world_size == 1 else f"Rank {state.rank}, on {state.host},"
        message = (
            f"{who} {'has' if process.status == RUNNING else 'had'} made no progress for "
            f"{wording.duration(at.seconds)}, in {at.phase} of {at.kind} step {at.number:,}{wording.inside(at.stack)}."
        )
        advice: str | None = _STUCK
        if at.stack is None:
            message += " Its Python threads are not running: it is stopped, or native code holds the GIL."
            advice = f"`py-spy dump --native --pid {state.pid}` shows where."
        if at.phase != COLLECTIVE:
            message += f" It has not reached the collective that {waiters} entered." if waiting else ""
        elif late or absent:
            message, advice = f"{message} It waits for {awaited}.", None
        else:
            advice = _ALL_WAIT
        found.append(
            Finding("hang", message, advice, state.rank, at.number, at.phase, at.stack, {"seconds": at.seconds})
        )
    return found
