"""How our threads stay out of the job's way."""

import functools
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable
from time import perf_counter, sleep
from typing import TypeVar

from opentelemetry.instrumentation.utils import suppress_instrumentation

from otel_framework.diagnostics import guard, log
from otel_framework.pipeline import transfers
from otel_framework.stacks import THREAD_PREFIX

T = TypeVar("T")

SLICE_SECONDS = 0.0005

our_thread_ids: dict[int, int] = {}  # the kernel's, by Python's
_ended_transfers: Counter[str] = Counter()  # of our threads that have ended, which the process's count still includes
for _each in (our_thread_ids, _ended_transfers):
    os.register_at_fork(after_in_child=_each.clear)


class _OurThread(threading.Thread):
    pass


def is_our_thread() -> bool:
    return isinstance(threading.current_thread(), _OurThread)


def our_transfers() -> transfers.Transfers:
    """Of all our threads so far. It may be off for a thread that is just ending."""
    living = [transfers.read(f"self/task/{each}") for each in list(our_thread_ids.values())]
    return transfers.total(transfers.Transfers(**_ended_transfers), *living)


@functools.cache
def _hide_our_threads() -> None:
    """A job may join every thread that `threading` lists, or wait until it has only one. Ours never end."""
    listed = threading.enumerate

    @functools.wraps(listed)
    def the_jobs_threads() -> list[threading.Thread]:
        return [thread for thread in listed() if not isinstance(thread, _OurThread)]

    @functools.wraps(threading.active_count)
    def active_count() -> int:
        return len(the_jobs_threads())

    threading.enumerate, threading.active_count = the_jobs_threads, active_count


def start_thread(name: str, work: Callable[[], None]) -> threading.Thread | None:
    """None if Python refuses, as 3.12.0 to 3.12.2 do in an exit handler."""

    def run() -> None:
        our_thread_ids[threading.get_ident()] = threading.get_native_id()
        with guard(f"running the {name} thread"), suppress_instrumentation():
            work()
        _ended_transfers.update(transfers.read("thread-self")._asdict())
        our_thread_ids.pop(threading.get_ident(), None)

    _hide_our_threads()
    thread = _OurThread(target=run, name=THREAD_PREFIX + name, daemon=True)
    # It inherits the mask. Otherwise the kernel could hand it a signal that the job has blocked or is waiting for.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS})
    try:
        thread.start()
    except RuntimeError as error:
        log.info("the %s thread cannot start: %s", name, error)
        return None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread


def call_within(seconds: float, name: str, work: Callable[[], T]) -> T | None:
    """For work that may never return. None if it has not in time; it then goes on by itself."""
    answers: list[T] = []
    if thread := start_thread(name, lambda: answers.append(work())):
        thread.join(seconds)
    return answers[0] if answers else None


class Pacer:
    """A training loop gives up the GIL at every op, and then waits for as long as we keep it."""

    def __init__(self) -> None:
        self.hurry = False  # the job has ended, so nothing is gained by waiting
        self._since = perf_counter()

    def pause(self) -> None:
        if not self.hurry and perf_counter() - self._since > SLICE_SECONDS:
            sleep(SLICE_SECONDS)
            self._since = perf_counter()
