"""How we speak inside a job: one warning on stderr for each kind of trouble, and the detail in a log file."""

import logging
import os
import signal
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from traceback import walk_tb

LOG_BYTES = 10 * 2**20
LOG_BACKUPS = 3
TOPICS = 100  # some are named after the job's own text, which may never repeat


class _Backlog(logging.Handler):
    """Holds records until the process has a folder to log into."""

    def __init__(self) -> None:
        super().__init__()
        self.records: deque[logging.LogRecord] = deque(maxlen=200)

    def emit(self, record: logging.LogRecord) -> None:
        # A traceback would keep the job's frames, and so its tensors, alive.
        record.msg, record.args = self.format(record), None
        record.exc_info = record.exc_text = None
        self.records.append(record)


# Not from getLogger(): outside the logger tree, the job's logging set-up can neither see nor silence it.
log = logging.Logger("otel_framework", logging.INFO)
log.addHandler(_Backlog())

warned: dict[str, str] = {}  # by topic
_unspoken: set[str] = set()


def say(text: str) -> None:
    # The descriptor, since a job may have pointed sys.stderr at its stdout, or hold its lock across a fork.
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="backslashreplace"))


def warn_once(topic: str, message: str, *, traceback: bool = False) -> None:
    if topic not in warned and len(warned) >= TOPICS:
        log.warning("%s", message, exc_info=traceback)
        topic, message = "too many", f"there were over {TOPICS} warnings; the rest are only in diagnostics.log"
    if topic not in warned:
        warned[topic] = message
        log.warning("%s", message, exc_info=traceback)
        if topic not in _unspoken:
            say(f"otel-framework: warning: {message}")


def leave_to_parent(*topics: str) -> None:
    """These are still logged and stored, but the parent, which has the same trouble, gives the warning."""
    _unspoken.update(topics)


def report_bug(doing: str, error: Exception) -> None:
    """Call while handling `error`. The first bug warns; the rest are only logged."""
    reraise_if_from_signal_handler(error)
    if "bug" in warned:
        log.error("internal error while %s", doing, exc_info=True)
    warn_once("bug", f"internal error while {doing} ({error!r:.200}); the job goes on", traceback=True)


def reraise_if_from_signal_handler(error: Exception) -> None:
    """What the job's signal handler raised while our code ran, such as a time-out, is the job's: raise it again."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = (getattr(handler, "func", handler) for handler in handlers if callable(handler))
    codes = {getattr(each, "__code__", None) or getattr(type(each).__call__, "__code__", None) for each in functions}
    if any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__)):
        raise error


@contextmanager
def guard(doing: str) -> Iterator[None]:
    """Keep a failure of ours from reaching the job. Never put the job's own code inside."""
    try:
        yield
    except Exception as error:
        report_bug(doing, error)


def log_to(path: Path) -> None:
    from logging.handlers import RotatingFileHandler

    class QuietHandler(RotatingFileHandler):
        def handleError(self, record: logging.LogRecord) -> None:
            """The run folder's writer reports disk trouble; logging would print a traceback for each record."""

    handler = QuietHandler(path, maxBytes=LOG_BYTES, backupCount=LOG_BACKUPS, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    (before,), log.handlers = log.handlers, [handler]
    while isinstance(before, _Backlog) and before.records:  # another thread may be adding one just now
        handler.handle(before.records.popleft())
    with suppress(OSError):
        before.close()


def leave_log_file() -> None:
    """A forked child must not write into, or rotate, its parent's file."""
    log.handlers = [_Backlog()]
