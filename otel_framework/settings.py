"""Every setting, declared once. The launcher's flags and the reference page come from here."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

T = TypeVar("T")

LARGEST = 1e9  # as good as no limit, in any of our units; much more overflows a socket's or a lock's time-out


class SettingError(ValueError):
    """A variable's value cannot be used. The message names the variable and what it takes."""


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text.lower()

    return parse


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("true or false")
    return text.lower() in ("true", "1", "yes", "on")


def positive(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise ValueError("a number above 0")
    return min(number, LARGEST)


def _positive_if_set(text: str) -> float | None:
    return positive(text) if text else None


def _port(text: str) -> int | None:
    if text and not (text.isdecimal() and len(text) < 6 and int(text) < 2**16):
        raise ValueError("a port number")
    return int(text) if text else None


def _folder(text: str) -> str | None:
    return None if text.lower() == "none" else os.path.expanduser(text)


def _run_id(text: str) -> str:
    if len(text.encode(errors="replace")) > 200 or not text.isprintable():
        raise ValueError("printable text of at most 200 bytes")
    return text


def _names(text: str) -> frozenset[str]:
    return frozenset(text.replace(",", " ").split())


def _kinds(text: str) -> frozenset[str] | None:
    return _names(text.lower().replace("-", "_")) - {"none"} if text else None


def read(variable: str, parse: Callable[[str], T], default: str = "") -> T:
    """Parse a variable. An empty one counts as unset, as everywhere in OpenTelemetry."""
    text = os.environ.get(variable, "").strip() or default
    try:
        return parse(text)
    except ValueError as expected:
        raise SettingError(f"{variable}={text!r:.80} is not {expected}") from None


@dataclass(frozen=True)
class Declaration:
    variable: str
    parse: Callable[[str], Any]
    default: str
    meaning: str


def _setting(variable: str, parse: Callable[[str], T], default: str, meaning: str) -> T:
    return field(metadata={"declaration": Declaration(variable, parse, default, meaning)})  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Settings:
    folder: str | None = _setting(
        "OTEL_FRAMEWORK_DIR", _folder, "./otel-runs", "Where run folders go; `none` turns them off."
    )
    folder_mib: float = _setting(
        "OTEL_FRAMEWORK_DIR_MIB", positive, "128", "MiB of telemetry that one process keeps; older detail is deleted."
    )
    run_id: str = _setting(
        "OTEL_FRAMEWORK_RUN_ID",
        _run_id,
        "",
        "The run's id, shared by all ranks. Unset: the launcher's, else generated.",
    )
    steps: str = _setting(
        "OTEL_FRAMEWORK_STEPS",
        one_of("auto", "all", "none"),
        "auto",
        "Which steps become traces: `auto`, `all` or `none`. Metrics always cover every step.",
    )
    step_functions: frozenset[str] = _setting(
        "OTEL_FRAMEWORK_STEP_FUNCTION",
        _names,
        "",
        "The exact name of the compiled function whose call ends a training step, or several. Unset: inferred.",
    )
    apis: str = _setting(
        "OTEL_FRAMEWORK_APIS",
        str,
        "",
        "The APIs to trace: a YAML file, or names, globs and presets, with commas between.",
    )
    calls_file: str = _setting(
        "OTEL_FRAMEWORK_CALLS_FILE",
        os.path.expanduser,
        "",
        "Where distinct API calls are appended; `none` for nowhere. Unset: `calls.txt` in the run folder.",
    )
    hang_seconds: float | None = _setting(
        "OTEL_FRAMEWORK_HANG_SECONDS",
        _positive_if_set,
        "",
        "Time without progress that is a hang. Unset: 120, ten usual steps or twice the longest, whichever is most.",
    )
    ignore: frozenset[str] | None = _setting(
        "OTEL_FRAMEWORK_IGNORE",
        _kinds,
        "",
        "The [kinds of finding](findings.md) that you expect and do not want reported, with commas between them.",
    )
    profiler_port: int | None = _setting(
        "OTEL_FRAMEWORK_PROFILER_PORT",
        _port,
        "",
        "Take profile requests over TCP too: on this port plus the local rank, or with 0 on any free one.",
    )
    profiler_host: str = _setting(
        "OTEL_FRAMEWORK_PROFILER_HOST", str, "127.0.0.1", "Where that port listens; `0.0.0.0` lets other nodes in."
    )
    profiler_token: str = _setting(
        "OTEL_FRAMEWORK_PROFILER_TOKEN",
        str,
        "",
        "The secret that such a request must know. Unset: generated, and kept in the run folder for its owner.",
    )
    summary: bool = _setting("OTEL_FRAMEWORK_SUMMARY", boolean, "true", "Print a few lines on stderr at exit.")
    log_level: str = _setting(
        "OTEL_FRAMEWORK_LOG_LEVEL",
        one_of("debug", "info", "warning", "error"),
        "info",
        "Level of each process's `diagnostics.log`: `debug`, `info`, `warning` or `error`.",
    )
    metric_interval_ms: float = _setting(
        "OTEL_METRIC_EXPORT_INTERVAL",
        positive,
        "10000",
        "Milliseconds between metric exports. A backend gets its first sooner.",
    )
    disabled: bool = _setting("OTEL_SDK_DISABLED", boolean, "false", "Hook nothing, start nothing, write nothing.")


DECLARATIONS: dict[str, Declaration] = {each.name: each.metadata["declaration"] for each in fields(Settings)}


def load() -> tuple[Settings, list[str]]:
    """The settings, with the default in place of each bad value, and a line about each of those."""
    values, problems = {}, []
    for name, declared in DECLARATIONS.items():
        try:
            values[name] = read(declared.variable, declared.parse, declared.default)
        except SettingError as error:
            values[name] = declared.parse(declared.default)
            problems.append(f"{error}; using {declared.default or 'the default'}")
    return Settings(**values), problems
