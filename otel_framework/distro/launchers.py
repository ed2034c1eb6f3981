"""What launchers and schedulers say of a process, in their documented variables."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from otel_framework.recording.framework import Placement

# Rank, world size and local rank. The innermost launcher comes first: srun may have started torchrun.
_PLACES = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),  # torchrun, Accelerate, Ray Train and Kubeflow's PyTorchJob
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_RANK_IN_NODE"),
    ("MS_NODE_ID", "MS_WORKER_NUM", ""),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
)
_SLURM_PLACE = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
_TF_ROLES = ("chief", "master", "worker")  # in the order of their ranks; the others do not train
_THIS_MACHINE = ("", "localhost", "127.0.0.1", "::1")


class Launch(NamedTuple):
    """Something that all ranks of a job know."""

    name: str
    unique: bool  # else the next job on the same machines has it too
    one_node: bool = False


def placement() -> Placement | None:
    first, *others = map(_place, _places())
    return next(filter(None, (first, _tf_placement(), *others)), None)


def local_rank() -> int | None:
    return next((rank for *_, name in _places() if (rank := _number(name)) is not None), None)


def rank_variables() -> str:
    """A digest. A process that has the same as its parent has only inherited its rank."""
    names = (*(name for place in (*_PLACES, _SLURM_PLACE) for name in place), "TF_CONFIG")
    return digest([os.environ.get(name) for name in names])


def requeues() -> int:
    return _number("SLURM_RESTART_COUNT") or 0


def launch_folder_of_a_node() -> Path | None:
    """Where this node's torchrun keeps its logs, if the job has other nodes."""
    return _launch_folder() if os.environ.get("LOCAL_WORLD_SIZE") != os.environ.get("WORLD_SIZE") else None


def _launch_folder() -> Path | None:
    error_file = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))  # <launch>/attempt_0/<local rank>/error.json
    return error_file.parents[2] if len(error_file.parents) > 3 else None


def restarts_in_place() -> int:
    """By a launcher that has stayed alive meanwhile."""
    return _number("TORCHELASTIC_RESTART_COUNT") or 0


def may_restart() -> bool:
    return (_number("TORCHELASTIC_MAX_RESTARTS") or 0) > restarts_in_place()


def named_run() -> str | None:
    """The id that the user gave the launcher."""
    given = (os.environ.get("TORCHELASTIC_RUN_ID"), os.environ.get("PADDLE_JOB_ID"))
    return next((name for name in given if name not in (None, "", "none", "default")), None)


def launch() -> Launch | None:
    variables = os.environ
    if step := _slurm_step():
        return Launch(f"slurm-{step}", True)
    if variables.get("LOCAL_WORLD_SIZE") == variables.get("WORLD_SIZE") and (folder := _launch_folder()):
        return Launch(f"torchrun-{digest(str(folder))}", True, one_node=True)
    if "OMPI_COMM_WORLD_SIZE" in variables:
        keys = [variables.get(name) for name in ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports")]
        if any(keys):
            return Launch(f"mpi-{digest(keys)}", True)
    if "PMI_SIZE" in variables:
        jobs = (variables.get(name) for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"))
        if job := next(filter(None, jobs), None):
            return Launch(f"mpi-{job}", False)
    meeting_places = {
        "tf": ",".join(_tf_tasks()[0]),
        "paddle": variables.get("PADDLE_TRAINER_ENDPOINTS"),
        "msrun": variables.get("MS_SCHED_HOST") and f"{variables['MS_SCHED_HOST']}:{variables.get('MS_SCHED_PORT')}",
        "job": variables.get("MASTER_ADDR") and f"{variables['MASTER_ADDR']}:{variables.get('MASTER_PORT')}",
    }
    return next((Launch(f"{kind}-{digest(place)}", False) for kind, place in meeting_places.items() if place), None)


def spans_machines() -> bool:
    """Whether the ranks meet at an address that another machine could reach."""
    places = [os.environ.get(name, "") for name in ("MASTER_ADDR", "MS_SCHED_HOST")]
    endpoints = [*os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(","), *_tf_tasks()[0]]
    hosts = {endpoint.rpartition(":")[0] for endpoint in endpoints if endpoint}
    return "PMI_SIZE" in os.environ or len(hosts) > 1 or any(place not in _THIS_MACHINE for place in places)


def digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=6).hexdigest()


def _places() -> tuple[tuple[str, str, str], ...]:
    return (*_PLACES, _SLURM_PLACE) if _slurm_step() else _PLACES


def _place(variables: tuple[str, ...]) -> Placement | None:
    rank, world_size = map(_number, variables[:2])
    return Placement(rank, world_size) if rank is not None and world_size and rank < world_size else None


def _slurm_step() -> str | None:
    """Only srun's tasks are ranks. A batch script and an interactive shell have most of their variables too."""
    job, step = os.environ.get("SLURM_JOB_ID", "").strip(), _number("SLURM_STEP_ID")
    several = (_number("SLURM_STEP_NUM_TASKS") or 0) > 1 and "SLURM_PTY_PORT" not in os.environ
    # mpirun starts its daemons on the other nodes with srun, and their ranks inherit that step.
    by_mpirun = "OMPI_COMM_WORLD_SIZE" in os.environ or "MPI_LOCALRANKID" in os.environ
    return f"{job}.{step}" if job and step is not None and several and not by_mpirun else None


def _tf_placement() -> Placement | None:
    addresses, own = _tf_tasks()
    return None if own is None else Placement(own, len(addresses))


def _tf_tasks() -> tuple[list[str], int | None]:
    """The addresses of those that train, and this one's place among them."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG", "{}"))
        tasks = {(role, n): str(at) for role in _TF_ROLES for n, at in enumerate(config["cluster"].get(role, ()))}
        own = config["task"]["type"], int(config["task"]["index"])
        return list(tasks.values()), list(tasks).index(own) if own in tasks else None
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        return [], None


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() and len(text) < 10 else None
