"""Sizes and durations as people type them. Each parser gives None for text that has no unit, or is no quantity."""

import re

_NUMBER = r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})"
_SIZE = rf"{_NUMBER} ?(?:b|([kmgt])(i?)b?)"
_SPAN = rf"{_NUMBER} ?([a-z]+) ?"
_SECONDS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms msec millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for name in names.split()
}


def size(text: str) -> int | None:
    """Bytes, from `512MiB` or `1.5 GB`."""
    if not (found := re.fullmatch(_SIZE, " ".join(text.split()), re.I | re.A)):
        return None
    number, prefix, binary = found.groups()
    whole, _, decimals = number.partition(".")
    unit = (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0)
    return int(int(whole + decimals) * unit // 10 ** len(decimals))  # in whole numbers, which are exact


def duration(text: str) -> float | None:
    """Seconds, from `90s`, `5 min` or `1h30m`."""
    text = " ".join(text.lower().split())
    parts = re.findall(_SPAN, text, re.A)
    if not parts or re.sub(_SPAN, "", text, flags=re.A) or any(unit not in _SECONDS for _, unit in parts):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)
