"""Works out which run a process belongs to, and its place in it."""

import hashlib
import json
import os
import platform
import socket
import sys
import time
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from otel_framework import names
from otel_framework.pipeline.identity import Identity, SettledResource
from otel_framework.recording.framework import Framework, Placement
from otel_framework.version import __version__

_HANDED_DOWN = "_OTEL_FRAMEWORK_ORIGIN"


@dataclass(frozen=True)
class Origin:
    """What the first instrumented process hands down to all that it starts."""

    generated_id: str
    directory: str  # a relative OTEL_FRAMEWORK_DIR starts here, wherever a child moves to
    reported: list[str]  # bad settings that have had their warning
    temporary: str = "/tmp"  # likewise fixed, whatever a child's TMPDIR is

    @classmethod
    def inherited(cls) -> "Origin | None":
        try:
            return cls(**json.loads(os.environ[_HANDED_DOWN]))
        except (KeyError, ValueError, TypeError):
            return None

    @classmethod
    def new(cls) -> "Origin":
        launch = _torchrun_launch()  # its ranks may each have been instrumented apart
        generated = (
            f"torchrun-{digest(launch)}" if launch else f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        )
        return cls(generated, os.getcwd(), [], os.path.abspath(os.environ.get("TMPDIR") or cls.temporary))

    def hand_down(self) -> None:
        os.environ[_HANDED_DOWN] = json.dumps(asdict(self))


class Identifier:
    """Made at start-up, and asked at the first record: by then a spawned rank knows its number."""

    def __init__(self, origin: Origin, chosen_id: str) -> None:
        rendezvous = os.environ.get("TORCHELASTIC_RUN_ID", "none")
        self.run_id = chosen_id or (rendezvous if rendezvous not in ("", "none") else origin.generated_id)
        self.base = Resource.create(
            {"telemetry.distro.name": "otel-framework", "telemetry.distro.version": __version__}
        )
        self._users = OTELResourceDetector().detect()

    def identify(self, instance: uuid.UUID, frameworks: Iterable[Framework]) -> Identity:
        known = next(filter(None, (framework.placement() for framework in frameworks)), None)
        rank, world_size = known or _placement_by_variables()
        attempt, program = _number("TORCHELASTIC_RESTART_COUNT") or 0, _program()
        defaults: dict[str, str | int] = {
            "service.instance.id": str(instance),
            "host.name": socket.gethostname(),
            "process.pid": os.getpid(),
            "process.runtime.name": sys.implementation.name,
            "process.runtime.version": platform.python_version(),
        }
        if str(self.base.attributes["service.name"]).startswith("unknown_service"):
            defaults["service.name"] = program
        ours: dict[str, str | int] = {
            names.RUN_ID: self.run_id,
            names.RUN_ATTEMPT: attempt,
            names.RANK: rank,
            names.WORLD_SIZE: world_size,
        }
        if (local_rank := 0 if world_size == 1 else _number("LOCAL_RANK")) is not None:
            ours[names.LOCAL_RANK] = local_rank
        resource = self.base.merge(Resource(defaults)).merge(self._users).merge(Resource(ours))
        job = digest(instance) if world_size == 1 else _shared_job()
        return Identity(self.run_id, job, attempt, rank, world_size, program, SettledResource(resource))


def _placement_by_variables() -> Placement:
    rank, world_size = _number("RANK"), _number("WORLD_SIZE")
    return Placement(rank, world_size) if rank is not None and world_size and rank < world_size else Placement(0, 1)


def _shared_job() -> str:
    """Something that all ranks of a job know, and that another job of the same run does not share."""
    parts: list[object] = [os.environ.get(name) for name in ("MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID")]
    parts.append(_torchrun_launch())
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and parts[0] in (None, "localhost", "127.0.0.1"):
        parts.append(multiprocessing.parent_process().pid)
    return digest(parts)


def _torchrun_launch() -> str | None:
    """On a single node, the temporary folder that torchrun makes for each launch names it."""
    error_file = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))  # <launch>/attempt_0/<local rank>/error.json
    one_node = os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get("WORLD_SIZE")
    return str(error_file.parents[2]) if one_node and len(error_file.parents) > 3 else None


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() and len(text) < 10 else None


def digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=6).hexdigest()


def _program() -> str:
    """The script's or module's name. Its arguments may hold secrets."""
    main = sys.modules.get("__main__")
    if (spec := getattr(main, "__spec__", None)) is not None and spec.name != "__main__":
        return str(spec.name).removesuffix(".__main__")
    script = sys.argv[0] if sys.argv and sys.argv[0] not in ("", "-c", "-m", "-") else "python"
    return Path(script).stem.encode(errors="replace").decode()
