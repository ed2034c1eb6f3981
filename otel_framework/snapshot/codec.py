"""To and from JSON. msgspec checks and converts the types. The text is left to `json`, which can carry what msgspec's
own encoder cannot: a stat that is NaN, and a path that is not UTF-8."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec

T = TypeVar("T")

_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")  # in MessagePack: a double whose exponent is all ones


def to_json(value: object, *, indent: int | None = None, allow_nan: bool = True) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=indent, allow_nan=allow_nan, check_circular=False)


def to_json_quickly(value: msgspec.Struct, *, without: Iterable[str]) -> bytes:
    """A job does this every second or two. msgspec is several times as fast, so it is used where it loses nothing."""
    stored = msgspec.structs.replace(value, **dict.fromkeys(without, msgspec.UNSET))
    with suppress(UnicodeEncodeError, OverflowError):
        if not _NOT_FINITE.search(msgspec.msgpack.encode(stored)):  # far quicker than reading the text back
            return msgspec.json.encode(stored)
    return to_json(stored).encode()


def from_json(content: bytes, kind: type[T]) -> T:
    """Raises ValueError, with the path of the field that is wrong."""
    try:
        return msgspec.convert(json.loads(content), kind)
    except msgspec.ValidationError as error:  # which is a ValueError only from msgspec 0.20
        raise ValueError(str(error)) from None
