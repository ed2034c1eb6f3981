"""The measured process: `measured.py ours|stock FRAMEWORK`.

Each line on stdin asks for turns of so many steps, with telemetry or without, and is answered with what they cost.
Both kinds run in this one process, since two processes differ in speed by more than the gain that is being measured.
"""

import importlib
import json
import sys
import threading
import time
from contextlib import nullcontext
from itertools import pairwise

WARM_UP = 10
UNTIMED = nullcontext()

in_batches = [0]  # CPU time that the loop's own thread has spent inferring steps


def untimed(phase):
    return UNTIMED


def ours():
    from otel_framework.distro.manual import instrumentors
    from otel_framework.recording.journal import Journal

    loaded, follow = [entry.load()() for entry in instrumentors()], Journal.follow

    def timed_follow(journal):
        start = time.thread_time_ns()
        follow(journal)
        if threading.current_thread() is threading.main_thread():
            in_batches[0] += time.thread_time_ns() - start

    Journal.follow = timed_follow

    def switch(on):
        for instrumentor in loaded:
            if on != instrumentor.is_instrumented_by_opentelemetry:
                instrumentor.instrument() if on else instrumentor.uninstrument()
        return untimed

    return switch


def stock():
    """One span and one histogram record for each phase."""
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    tracers = TracerProvider()
    tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    span = tracers.get_tracer("stock").start_as_current_span
    meters = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter(), 10_000)])
    record = meters.get_meter("stock").create_histogram("phase.duration", "s").record

    class Timed:
        def __init__(self, phase):
            self.phase = phase

        def __enter__(self):
            self.span = span(self.phase)
            self.span.__enter__()
            self.start = time.perf_counter()

        def __exit__(self, *error):
            record(time.perf_counter() - self.start, {"phase": self.phase})
            self.span.__exit__(*error)

    return lambda on: Timed if on else untimed


def background_time():
    """CPU time of the exporting threads. The rest are the framework's own, and do the step's arithmetic."""
    exporting = (thread for thread in threading.enumerate() if thread.name.lower().startswith("otel"))
    return sum(time.clock_gettime_ns(time.pthread_getcpuclockid(thread.ident)) for thread in exporting)


def wait_for_quiet():
    while True:
        before = background_time()
        time.sleep(0.005)
        if background_time() - before < 200_000:
            return


def measure(loop, steps, timed):
    """From the end of one step to the end of another, so that what `fit` does before and after is left out."""
    marks, cpu = [], []

    def done():
        marks.append(time.perf_counter_ns())
        if len(marks) in (WARM_UP, WARM_UP + steps):  # switching has emptied the interpreter's caches
            cpu.append(time.thread_time_ns() - in_batches[0])

    bursts = background_time() + in_batches[0]
    loop.run(WARM_UP + steps, timed, done)
    wait_for_quiet()  # a busy exporter would slow the next turn
    walls = [after - before for before, after in pairwise(marks[WARM_UP - 1 :])]
    return {"cpu": cpu[1] - cpu[0], "bursts": background_time() + in_batches[0] - bursts, "walls": walls}


def main():
    variant, framework = sys.argv[1:]
    loop = importlib.import_module(f"loops.{framework}_loop")
    switch = ours() if variant == "ours" else stock()
    for line in sys.stdin:
        steps, *turns = line.split()
        costs = {turn: measure(loop, int(steps), switch(turn == "with")) for turn in turns}
        print(json.dumps(costs), flush=True)


if __name__ == "__main__":
    main()
