"""To and from JSON. msgspec checks and converts the types. The text is left to `json`, which can carry what msgspec's
own encoder cannot: a stat that is NaN, and a path that is not UTF-8."""

import json
from collections.abc import Iterable
from typing import TypeVar

import msgspec

T = TypeVar("T")


def to_json(value: object, *, indent: int | None = None, allow_nan: bool = True, without: Iterable[str] = ()) -> str:
    plain = msgspec.to_builtins(value)
    for key in without:
        del plain[key]
    return json.dumps(plain, indent=indent, allow_nan=allow_nan, check_circular=False)


def from_json(content: bytes, kind: type[T]) -> T:
    """Raises ValueError, with the path of the field that is wrong."""
    try:
        return msgspec.convert(json.loads(content), kind)
    except msgspec.ValidationError as error:  # which is a ValueError only from msgspec 0.20
        raise ValueError(str(error)) from None
