"""An exception reduced to text, so that remembering it keeps no frame or tensor alive."""

import re
import traceback
from dataclasses import dataclass

from otel_framework import stacks

MESSAGE_CHARS = 1000
_NO_MEMORY = re.compile(
    "MemoryError|out of memory|OOM when|memory (isn't|is not|not) enough"
    "|(can't|cannot) allocate(?! memory in static TLS)",  # that block is a limit of the dynamic linker
    re.I,
)


@dataclass(frozen=True)
class Failure:
    type: str
    message: str
    stack: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        try:
            message = str(error)[:MESSAGE_CHARS].encode(errors="backslashreplace").decode()
        except Exception:
            message = ""
        frames = list(traceback.walk_tb(error.__traceback__))[-stacks.FRAMES :]
        return cls(type(error).__qualname__, message, stacks.written(frames))

    @property
    def out_of_memory(self) -> bool:
        return bool(_NO_MEMORY.search(str(self)))

    def attributes(self) -> dict[str, str]:
        return {"exception.type": self.type, "exception.message": self.message, "exception.stacktrace": self.stack}

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type
