"""Messages inside a job: one warning on stderr for each kind of trouble, and the detail in a log file."""

import errno
import logging
import os
import signal
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import CodeType

from otel_framework.descriptors import write_to_stderr

LOG_BYTES = 10 * 2**20
LOG_BACKUPS = 3
WAITING_RECORDS = 1000
NO_DESCRIPTORS = "descriptors"
TOPICS = 100  # some are named after the job's own text, which may never repeat


class _Backlog(logging.Handler):
    """Holds the records for the thread that writes the run folder, so that whoever logs never waits for a disk."""

    def __init__(self) -> None:
        super().__init__()
        self.records: deque[logging.LogRecord] = deque(maxlen=WAITING_RECORDS)

    def emit(self, record: logging.LogRecord) -> None:
        # A traceback would keep the job's frames, and so its tensors, alive.
        record.msg, record.args = self.format(record), None
        record.exc_info = record.exc_text = None
        self.records.append(record)


# Not from getLogger(): outside the logger tree, the job's logging set-up can neither see nor silence it.
log = logging.Logger("otel_framework", logging.INFO)
log.addHandler(_backlog := _Backlog())
os.register_at_fork(after_in_child=_backlog.records.clear)

warned: dict[str, str] = {}  # by topic
_left_to_parent: set[str] = set()


def say(text: str) -> None:
    # The descriptor, since a job may have pointed sys.stderr at its stdout, or hold its lock across a fork.
    write_to_stderr(f"{text}\n".encode(errors="backslashreplace"))


def warn_once(topic: str, message: str, *, traceback: bool = False) -> None:
    if topic not in warned and len(warned) >= TOPICS:
        log.warning("%s", message, exc_info=traceback)
        topic, message = "too many", f"there were over {TOPICS} warnings; the rest are only in diagnostics.log"
    if topic not in warned:
        warned[topic] = message
        log.warning("%s", message, exc_info=traceback)
        if topic.partition(": ")[0] not in _left_to_parent:
            say(f"otel-framework: warning: {message}")


def leave_to_parent(*topics: str) -> None:
    """These are still logged and stored, but the parent, which has the same trouble, gives the warning.

    A topic such as `export` also stands for each of its causes, such as `export: HTTP 401`.
    """
    _left_to_parent.update(topics)


def report_bug(doing: str, error: Exception) -> None:
    """Call while handling `error`. The first bug warns; the rest are only logged."""
    try:
        reraise_if_from_signal_handler(error)
    except Exception:
        del error
        raise
    if is_passing(error):
        warn_once(NO_DESCRIPTORS, f"no file descriptor was free while {doing}; the job goes on, and we try again")
        return
    if "bug" in warned:
        log.error("internal error while %s", doing, exc_info=True)
    warn_once("bug", f"internal error while {doing} ({error!r:.200}); the job goes on", traceback=True)


def is_passing(error: Exception) -> bool:
    """Whether it is no bug, and the same call may work later."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def reraise_if_from_signal_handler(error: Exception) -> None:
    """What the job's signal handler raised while our code ran, such as a time-out, is the job's: raise it again."""
    codes = _signal_handlers()
    if any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__)):
        try:
            raise error
        finally:
            del error  # the traceback holds this frame, and the cycle would keep the job's frames alive


def in_a_signal_handler() -> bool:
    codes = _signal_handlers()
    return any(frame.f_code in codes for frame, _ in walk_stack(sys._getframe(1)))


def _signal_handlers() -> set[CodeType | None]:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = (getattr(handler, "func", handler) for handler in handlers if callable(handler))
    return {getattr(each, "__code__", None) or getattr(type(each).__call__, "__code__", None) for each in functions}


@contextmanager
def guard(doing: str) -> Iterator[None]:
    """Keep a failure of ours from reaching the job. Never put the job's own code inside."""
    try:
        yield
    except Exception as error:
        report_bug(doing, error)


def has_log() -> bool:
    return bool(_backlog.records)


def take_log() -> list[logging.LogRecord]:
    return [_backlog.records.popleft() for _ in range(len(_backlog.records))]


def write_log(path: Path, records: list[logging.LogRecord]) -> None:
    """The file is not left open, since the job may close our descriptor and reuse its number."""
    from logging.handlers import RotatingFileHandler

    class QuietHandler(RotatingFileHandler):
        def handleError(self, record: logging.LogRecord) -> None:
            """The run folder's writer reports disk trouble; logging would print a traceback for each record."""

    with closing(QuietHandler(path, maxBytes=LOG_BYTES, backupCount=LOG_BACKUPS, encoding="utf-8")) as handler:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        for record in records:
            handler.handle(record)
