"""Formats groups of tests as lines of arguments for pytest or ctest. No test is left out."""

import re
import shlex
from collections.abc import Iterator

from otel_framework.memmap.figures import MapError
from otel_framework.memmap.packing import Packing

# ctest matches nothing if an expression is too big once compiled, and each name and escape adds some bytes.
COMPILED_BYTES, NAME_BYTES, ESCAPE_BYTES = 32_000, 16, 8
_SPECIAL = re.compile(r"[\\^$.|?*+()\[\]]")


def pytest_lines(packing: Packing) -> list[str]:
    return list(map(shlex.join, _batches(packing)))


def ctest_lines(packing: Packing) -> list[str]:
    return [line for batch in _batches(packing) for line in _expressions(batch)]


def _batches(packing: Packing) -> Iterator[list[str]]:
    for batch in filter(None, [*packing.groups, packing.no_gpu, *([n] for n in packing.unknown + packing.too_large)]):
        for name in batch:
            if not name or re.search("[\0\n\r\ud800-\udfff]", name):
                raise MapError(f"the name {name!r:.100} cannot be printed as one line of text; use --json")
        yield batch


def _expressions(names: list[str]) -> Iterator[str]:
    parts: list[str] = []
    used = 0
    for name in names:
        escaped, escapes = _SPECIAL.subn(r"\\\g<0>", name)
        needed = NAME_BYTES + len(name.encode()) + ESCAPE_BYTES * escapes
        if parts and used + needed > COMPILED_BYTES:
            yield "|".join(parts)
            parts, used = [], 0
        parts.append(f"^{escaped}$")
        used += needed
    yield "|".join(parts)
