"""What a frame is doing when no Python frame is beneath it. Native functions have no frames of their own."""

import sys
from dis import HAVE_ARGUMENT, opname, stack_effect
from itertools import islice, repeat
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any

LOOK_BACK = 400  # code units, for the start of a call
OPERATOR = "an operator"  # such as `@`, or a test of truth
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
# The interpreter never gives up the GIL in these, so native code has.
_OPERATORS: tuple[str, ...]
_OPERATORS = ("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "STORE_SUBSCR", "TO_BOOL", "POP_JUMP_FORWARD_IF")
_OPERATORS += ("POP_JUMP_IF",) * (sys.version_info >= (3, 12))  # in 3.10 it may jump back, and so give up the GIL
# The instructions whose argument has a flag in its lowest bit.
_FLAGGED = ("LOAD_GLOBAL",) * (sys.version_info >= (3, 11)) + ("LOAD_ATTR",) * (sys.version_info >= (3, 12))


def is_just_entered(code: CodeType, offset: int) -> bool:
    """Entering a function is a chance to give up the GIL, so the time was its caller's."""
    return offset < 0 or (opname[code.co_code[offset]] == "RESUME" and not code.co_code[offset + 1] & 3)


def native_call(code: CodeType, offset: int, names: dict[str, Any]) -> str | None:
    """Such as `time.sleep`, `sum`, or `.item` for a method. `names` are the frame's globals; none of them is called."""
    units = code.co_code
    while offset > 0 and opname[units[offset]] == "CACHE":  # where a frame stands while it calls Python code
        offset -= 2
    end = offset // 2
    if not opname[units[offset]].startswith(("CALL", "PRECALL")):
        return OPERATOR if opname[units[offset]].startswith(_OPERATORS) else None
    first = max(0, end - LOOK_BACK)
    # A call starts at the same column as what it calls. Python 3.10 has none, but the arguments can be skipped.
    end = end if sys.version_info >= (3, 11) else _first_argument(units, first, end)
    positions = code.co_positions() if sys.version_info >= (3, 11) else repeat((0, 0, 0, 0))
    starts = [(line, column) for line, _, column, _ in islice(positions, first, end + 1)]
    found, extension = None, 0
    for unit, start in enumerate(starts[:-1], first):
        operation, argument = opname[units[2 * unit]], extension + units[2 * unit + 1]
        extension = argument << 8 if operation == "EXTENDED_ARG" else 0
        if start != starts[-1]:
            continue
        if operation in _GLOBALS + _ATTRIBUTES:
            name = code.co_names[argument >> (operation in _FLAGGED)]
            if operation in _GLOBALS:
                found = _full_name(names.get(name), name)
            else:
                found = f"{found}.{name}" if found and found in sys.modules else f".{name}"
        elif operation.startswith(("LOAD_FAST", "LOAD_DEREF")) and sys.version_info >= (3, 11):
            found = None
    return found


def _first_argument(units: bytes, first: int, call: int) -> int:
    operation = opname[units[2 * call]]
    left = units[2 * call + 1] + operation.endswith(("_KW", "_EX"))
    while left > 0 and call > first:
        call -= 1
        left -= stack_effect(units[2 * call], units[2 * call + 1] if units[2 * call] >= HAVE_ARGUMENT else None)
    return call


def _full_name(value: object, name: str) -> str:
    if issubclass(type(value), ModuleType):
        return str(object.__getattribute__(value, "__dict__").get("__name__", name))
    if type(value) is BuiltinFunctionType and value.__module__ not in (None, "builtins"):
        return f"{value.__module__}.{value.__name__}"
    return name
