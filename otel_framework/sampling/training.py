"""Samples the threads that run steps and, while one of them waits for a batch, the threads that load it."""

import random
import threading
from contextlib import suppress

import psutil

from otel_framework import gc_clock
from otel_framework.pipeline.aggregator import StepAggregator
from otel_framework.pipeline.background import our_thread_ids
from otel_framework.pipeline.stack_table import Stack
from otel_framework.recording.event_buffer import EventBuffer
from otel_framework.recording.recorder import Recorder
from otel_framework.recording.step import Sample
from otel_framework.sampling import capture
from otel_framework.sampling.attribution import Attribution
from otel_framework.sampling.capture import RawStack
from otel_framework.snapshot.samples import COLLECTING, EXPLICIT_COLLECTION, LIBRARY

MOST_THREADS = 4  # in one sample; of more, so many are chosen at random
USUAL_BACKLOG = 128  # samples


class TrainingThreads:
    def __init__(self, recorder: Recorder, aggregator: StepAggregator) -> None:
        self._recorder, self._aggregator = recorder, aggregator
        self._attribution, self._random = Attribution(), random.Random()
        self._buffers: dict[int, EventBuffer] = {}

    def threads(self) -> list[int]:
        self._buffers = self._recorder.stepping_threads()
        return self._some(list(self._buffers))

    def backlog(self) -> float:
        return max(1, min(len(each.loop.samples) for each in self._buffers.values()) / USUAL_BACKLOG)

    def add(self, due: int, time: int, seconds: float, stacks: dict[int, RawStack]) -> None:
        collecting = gc_clock.was_collecting(due)
        for thread, raw in stacks.items():
            if raw:
                stack, *_, may_wait = self._attribution.of(raw)
                if collecting:
                    callers = (each for each in stack.frames if each.kind != LIBRARY or each == EXPLICIT_COLLECTION)
                    stack = Stack((*callers, COLLECTING), False)
                elif may_wait and not _is_running(thread):
                    stack = Stack(stack.frames, True)
                self._buffers[thread].loop.samples.append(Sample(time, seconds, stack))
        if any(buffer.is_fetching for buffer in self._buffers.values()):
            self._add_loading_threads(seconds)

    def _add_loading_threads(self, seconds: float) -> None:
        others = list(set(capture.thread_ids()).difference(self._buffers, our_thread_ids))
        for raw in filter(None, capture.stacks_after(0, self._some(others))[1]):
            if (found := self._attribution.of(raw)).has_own_code and found.loads_data:
                self._aggregator.add_worker_sample(found.stack, seconds * max(1, len(others) / MOST_THREADS))

    def _some(self, threads: list[int]) -> list[int]:
        return self._random.sample(threads, MOST_THREADS) if threads[MOST_THREADS:] else threads


def _is_running(thread: int) -> bool:
    """Asking gives up the GIL, which wakes a thread that only waited for us."""
    native = next((each.native_id for each in threading.enumerate() if each.ident == thread), None)
    with suppress(psutil.Error, OSError):
        return native is not None and psutil.Process(native).status() != psutil.STATUS_SLEEPING
    return False
