"""Measures a command's time and memory, without changing its input, output or exit status."""

import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import IO, NoReturn

from otel_framework.memmap import host
from otel_framework.memmap.figures import HOST_PEAK, RESERVED, TIME, Figures
from otel_framework.memmap.logs import read_lines
from otel_framework.memmap.meter import Meter

REPORTS_ITS_ALLOCATOR = "FLAGS_enable_gpu_memory_usage_log"  # with it, PaddlePaddle prints its peak as it exits
PIECE_BYTES = 2**20  # a longer line is passed on in pieces
_FROM_THE_TERMINAL = signal.SIGINT, signal.SIGQUIT


def measure(command: Sequence[str]) -> tuple[int, Figures]:
    """Returns the exit status (negative for a signal) and the figures. Raises OSError if the command cannot start."""
    output = subprocess.PIPE if os.environ.get(REPORTS_ITS_ALLOCATOR) else None
    with closing(Meter(with_self=False)) as meter:
        meter.begin()
        earlier = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        early: list[int] = []
        _on_signals(early.append)
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=output, close_fds=False) as process:
            _on_signals(process.send_signal)
            for number in early:
                process.send_signal(number)
            printed = read_lines(_echo_lines(process.stdout) if process.stdout else (), "", [])
        seconds = time.perf_counter() - started
        figures = {key: printed[key] for key in printed.keys() & {RESERVED}} | meter.peaks()
    if HOST_PEAK in figures:
        # ru_maxrss is exact for the command's largest process, but a child inherits our own peak as its starting value.
        # So it can be trusted only when it is above our peak.
        largest = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        if largest > max(host.own_peak(), 1024 * earlier):
            figures[HOST_PEAK] = max(figures[HOST_PEAK], largest)
        if not figures[HOST_PEAK]:  # the command ended before the first sample
            del figures[HOST_PEAK]
    return process.returncode, figures | {TIME: round(seconds, 6)}


def _on_signals(pass_on: Callable[[int], None]) -> None:
    """Forwards signals, so that the command exits before we do.

    SIGINT and SIGQUIT are not forwarded, because the terminal sends them to the command too. Ignored signals stay
    ignored.
    """
    for number in (signal.SIGTERM, signal.SIGHUP, *_FROM_THE_TERMINAL):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: None if number in _FROM_THE_TERMINAL else pass_on(number))


def _echo_lines(output: IO[bytes]) -> Iterator[str]:
    with suppress(BrokenPipeError):  # the command then finds its own pipe closed
        for line in iter(partial(output.readline, PIECE_BYTES), b""):
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
            yield line.decode(errors="replace")


def exit_like(status: int) -> NoReturn:
    """Exits with the command's status, or by the signal that killed it: ctest tells a crash from a failure."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core dump would overwrite the command's
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise SystemExit(128 - status if status < 0 else status)
