"""Reads the logs that PaddlePaddle's CI leaves: one `^name$.log` for each test, with what ctest printed."""

import re
from collections.abc import Iterable
from pathlib import Path

from otel_framework import bounded
from otel_framework.memmap.figures import MIB, NVIDIA, RESERVED, TIME, Figures, MapError
from otel_framework.memmap.mapfile import LARGEST_FIGURE, Map

LINE_CHARS = 2**26
_NAME = re.compile(r"\^(.+)\$\.log", re.I)  # nvidia-smi's samples are in `^name$-gpu.log`
_NUMBER = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?)"
_ALLOCATOR = rf"\s*gpu\s*\d+\s*:\s*Reserved\s*=\s*{_NUMBER}\s*,\s*Allocated"
# How a line starts, what must follow, the map key that it gives, and the factor that converts to that key's unit.
_LINES = [
    (re.compile(start, re.I), re.compile(rest, re.I), key, unit)
    for start, rest, key, unit in (
        (r"\[Memory\s+Usage\s+\(Byte\)\]", _ALLOCATOR, RESERVED, 1),
        (r"\[Memory\s+Usage\s+\(MB\)\]", _ALLOCATOR, RESERVED, MIB),
        (r"^\s*MAX_GPU_MEMORY_USE\s*=", rf"\s*{_NUMBER}\s*(MiB\s*)?$", NVIDIA, 1),
        (r"^\s*Total\s+Test\s+time\s+\(real\)\s*=", rf"\s*{_NUMBER}\s*sec", TIME, 1),
    )
]
_OF_INTEREST = re.compile("memory|total", re.I)
_ECHOED_COMMAND = re.compile(r"\s*\d+:\s+Test command:", re.I)


def read_logs(folder: Path, problems: list[str]) -> Map:
    """A damaged log does not stop the others from being read; what is wrong with it is added to `problems`."""
    logs = [(named[1], path) for path in sorted(folder.rglob("*")) if (named := _NAME.fullmatch(path.name))]
    if not logs:
        raise MapError(f"{folder} contains no log file with a name like ^test_name$.log")
    tests: Map = {}
    for name, path in logs:
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                figures = read_lines(bounded.lines(file, LINE_CHARS), str(path), problems)
        except OSError as error:
            problems.append(f"{path}: {error.strerror}")
            continue
        except bounded.TooLargeError as error:
            problems.append(f"{path} is skipped: {error}")
            continue
        if not figures:
            problems.append(f"{path} is skipped: no memory or time line was found in it (read as UTF-8)")
        for key, value in figures.items():
            entry = tests.setdefault(name, {})
            entry[key] = max(value, entry.get(key, 0))
    return tests


def read_lines(lines: Iterable[str], source: str, problems: list[str]) -> Figures:
    """The largest of each figure: there is a line for each GPU, and for each process."""
    figures: Figures = {}
    for number, line in enumerate(lines, 1):
        if not _OF_INTEREST.search(line) or _ECHOED_COMMAND.match(line):
            continue
        for start, rest, key, unit in _LINES:
            malformed = False
            for started in start.finditer(line):
                found = rest.match(line, started.end())
                if found and (value := float(found[1]) * unit) < LARGEST_FIGURE:
                    figures[key] = max(value if key == TIME else round(value), figures.get(key, 0))
                else:
                    malformed = True
            if malformed:
                problems.append(f"{source}, line {number}: no {key} can be read from {line.strip()[:100]!r:.100}")
    return {key: figures[key] for key in (RESERVED, NVIDIA, TIME) if key in figures}
