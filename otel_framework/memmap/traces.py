"""Makes each test a trace, with the steps and API calls that ran during it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter_ns

from opentelemetry import trace
from opentelemetry.context import Context

from otel_framework import names
from otel_framework.diagnostics import guard
from otel_framework.distro import session
from otel_framework.distro.manual import instrument_process
from otel_framework.failure import Failure
from otel_framework.memmap.figures import HOST_PEAK, HOST_RETAINED, NVIDIA, RESERVED, Figures, in_bytes
from otel_framework.pipeline import enclosing
from otel_framework.recording import recorder
from otel_framework.version import __version__

PASS, FAIL, SKIP = "pass", "fail", "skip"
_ATTRIBUTES = {
    RESERVED: names.TEST_RESERVED,
    NVIDIA: names.TEST_GPU_MEMORY,
    HOST_PEAK: names.TEST_HOST_PEAK,
    HOST_RETAINED: names.TEST_HOST_RETAINED,
}


@dataclass
class Verdict:
    status: str = PASS
    failure: Failure | None = None
    figures: Figures = field(default_factory=dict)


def start_tracing() -> "Traces | None":
    os.environ.setdefault("OTEL_FRAMEWORK_SUMMARY", "false")  # its rates and findings are those of one training run
    if session.running() is None:
        instrument_process()
    return Traces(running) if (running := session.running()) else None


class Traces:
    def __init__(self, running: session.Session) -> None:
        self._session = running
        self._tracer = trace.get_tracer(names.SCOPE, __version__)
        self._links = [trace.Link(running.plan.inherited)] if running.plan.inherited else []
        running.wake()  # now, or the first test would be charged for it

    @contextmanager
    def test(self, name: str, verdict: Verdict) -> Iterator[None]:
        """`verdict` is read as the block ends."""
        self._part_the_steps()
        suite = name.partition("[")[0].rpartition("::")[0] or name
        span = self._tracer.start_span(
            name, Context(), attributes={names.TEST_NAME: name, names.TEST_SUITE: suite}, links=self._links
        )
        try:
            with trace.use_span(span), enclosing.enclose(span.get_span_context()):
                yield
                self._part_the_steps()
        finally:
            sizes = {attribute: in_bytes(verdict.figures, key) for key, attribute in _ATTRIBUTES.items()}
            span.set_attributes({key: size for key, size in sizes.items() if size is not None})
            span.set_attribute(names.TEST_STATUS, verdict.status)
            if verdict.status == FAIL:
                span.set_status(trace.StatusCode.ERROR, str(verdict.failure or ""))
                if verdict.failure is not None:
                    span.add_event("exception", verdict.failure.attributes())
            span.end()

    def raised(self, failure: Failure) -> None:
        """It fails the step that it came out of. An assertion after the loop fails none."""
        with guard("ending a test's step"):
            if (journal := recorder.current_journal()) is not None and not journal.blocks:
                journal.follow()
                if journal.loop.draft is not None and journal.loop.draft.troubled:
                    journal.finish(failure, perf_counter_ns())

    def _part_the_steps(self) -> None:
        """Each test is a job of its own: its first steps are kept, and inferred even if another test marked its own."""
        process = self._session.process
        process.pause(None)
        process.ledger.renew_allowances()
        process.recorder.explicit = False
