"""To and from JSON. msgspec checks and converts the types. The text is left to `json`, which can carry what msgspec's
own encoder cannot: a stat that is NaN, and a path that is not UTF-8."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec

T = TypeVar("T")


def to_json(value: object, *, indent: int | None = None, allow_nan: bool = True) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=indent, allow_nan=allow_nan, check_circular=False)


def to_json_quickly(value: msgspec.Struct, *, without: Iterable[str]) -> bytes:
    """A job does this every second or two. msgspec is several times as fast, so its text is used if it reads back."""
    stored = msgspec.structs.replace(value, **dict.fromkeys(without, msgspec.UNSET))
    with suppress(UnicodeEncodeError, msgspec.ValidationError):
        if msgspec.json.decode(text := msgspec.json.encode(stored), type=type(value)) == value:
            return text
    return to_json(stored).encode()


def from_json(content: bytes, kind: type[T]) -> T:
    """Raises ValueError, with the path of the field that is wrong."""
    try:
        return msgspec.convert(json.loads(content), kind)
    except msgspec.ValidationError as error:  # which is a ValueError only from msgspec 0.20
        raise ValueError(str(error)) from None
