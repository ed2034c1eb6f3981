"""The process that runs one framework's calls."""

import fnmatch
import hashlib
import os
import pkgutil
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from otel_framework.calls.lines import ArgumentFormatter, Call, Tensor

if TYPE_CHECKING:
    from otel_framework.calls.operations import Operations

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"


@dataclass(frozen=True)
class Options:
    seed: int
    device: str | None
    max_elements: int
    max_bytes: int
    timeout: float
    allow: tuple[str, ...]
    save: Path | None
    compare: Path | None
    rtol: float
    atol: float


def serve(connection: Connection, operations_class: str, options: Options) -> None:
    """Answers each call with a status and a reason. The first answer says whether the framework loaded."""
    quiet = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(quiet, descriptor)
    warnings.simplefilter("ignore")
    os.environ.pop("FLAGS_trace_api", None)
    try:
        operations = pkgutil.resolve_name(operations_class)()
    except Exception as error:
        connection.send((SKIPPED, f"the framework cannot be loaded ({_one_line(error)})"))
        return
    connection.send((PASSED, ""))
    while True:
        connection.send(_replay(connection.recv(), operations, options))


def _replay(call: Call, operations: "Operations", options: Options) -> tuple[str, str]:
    from otel_framework.replay.inputs import CannotRebuild, check_size

    namespace, _, name = call.api.partition(".")[2].rpartition(".")
    try:
        if any(fnmatch.fnmatchcase(call.api, pattern) for pattern in options.allow):
            pkgutil.resolve_name(".".join(filter(None, (operations.root, namespace))))
        elif not operations.is_operation(namespace, name):
            known = namespace in (*operations.namespaces, operations.tensor_class)
            if known and not hasattr(operations.owner(namespace), name):
                return FAILED, "the installed version of the framework has no such API"
            return SKIPPED, "the API is not a known tensor operation; use --allow to run it anyway"
        check_size(call, options.max_elements)
        # Hash the normalised call, so that two ways of writing it get the same inputs and the same saved result.
        identity = hashlib.sha256(
            f"{options.seed} {namespace}.{name}({ArgumentFormatter().arguments(call.args, call.kwargs)})".encode()
        )
        result = _run(call, getattr(operations.owner(namespace), name), operations, options, identity.digest())
        arrays = list(_arrays(result, operations))  # also waits for the work, and so for its errors
        file = f"{operations.root}-{identity.hexdigest()[:32]}.npz"
        return _store_and_compare([] if "empty" in name else arrays, file, options)
    except CannotRebuild as error:
        return SKIPPED, str(error)
    except Exception as error:
        return FAILED, _one_line(error)


def _run(call: Call, function: Any, operations: "Operations", options: Options, digest: bytes) -> Any:
    from otel_framework.replay.inputs import ATTEMPTS, Inputs, leaves

    seed, errors = int.from_bytes(digest[:3], "big"), []
    tensors = [each for each in leaves([*call.args, *call.kwargs.values()]) if isinstance(each, Tensor)]
    for attempt in ATTEMPTS if any("int" in each.dtype for each in tensors) else ATTEMPTS[:1]:
        inputs = Inputs(call, operations, seed, options.device, attempt)
        args, kwargs = inputs.build(call.args), {name: inputs.build(value) for name, value in call.kwargs.items()}
        operations.seed(seed)
        try:
            result = function(*args, **kwargs)
            return args[:1] if result is None else result  # it worked in place
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _arrays(result: Any, operations: "Operations") -> Iterator[Any]:
    import numpy as np

    if isinstance(result, list | tuple):
        for item in result:
            yield from _arrays(item, operations)
    elif isinstance(operations.describe(result), Tensor):
        array = np.asarray(operations.array(result))
        yield array if array.dtype.kind in "biufcSU" else array.astype("float32")
    elif isinstance(result, int | float | complex | np.ndarray):
        yield np.asarray(result)


def _store_and_compare(arrays: list[Any], file: str, options: Options) -> tuple[str, str]:
    import numpy as np

    if options.save is not None:
        np.savez(options.save / file, *arrays)
    if options.compare is None:
        return PASSED, ""
    if not (options.compare / file).exists():
        return SKIPPED, "the call ran, but there is no saved result to compare with"
    with np.load(options.compare / file) as stored:
        saved = [stored[name] for name in stored.files]
    kinds = [[f"{each.dtype}{list(each.shape)}" for each in side] for side in (arrays, saved)]
    if kinds[0] != kinds[1]:
        return FAILED, f"the call returned {', '.join(kinds[0])}; the saved result is {', '.join(kinds[1])}"
    for new, old in zip(arrays, saved, strict=True):
        inexact = new.dtype.kind in "fc"
        differs = ~np.isclose(new, old, options.rtol, options.atol, equal_nan=True) if inexact else new != old
        if differs.any():
            worst = f", by up to {np.abs(new[differs] - old[differs]).max():.3g}" if inexact else ""
            return FAILED, f"{differs.sum():,} of {new.size:,} values differ from the saved result{worst}"
    return PASSED, ""


def _one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
