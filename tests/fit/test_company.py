"""In a real Jupyter kernel, and beside other instrumentations."""

from contextlib import contextmanager

from jupyter_client.manager import start_new_kernel

from support.job import STEPS, TIMEOUT, WARNING, wait_until
from support.receiver import Receiver

FETCHING = """
    import sys, urllib.request, requests, otel_framework
    from opentelemetry import trace
    from opentelemetry.instrumentation.utils import is_http_instrumentation_enabled

    # We export with urllib, so hook that too, as its own instrumentation does.
    def traced(opener, request, *more, untraced=urllib.request.OpenerDirector.open, **options):
        if is_http_instrumentation_enabled():
            url = getattr(request, "full_url", request)
            trace.get_tracer("urllib").start_span("POST", attributes={"http.url": url}).end()
        return untraced(opener, request, *more, **options)

    urllib.request.OpenerDirector.open = traced
    for _ in range(3):
        with otel_framework.step(), otel_framework.phase("data"):
            requests.post(f"{sys.argv[1]}/requests", b"x").raise_for_status()
    urllib.request.urlopen(f"{sys.argv[1]}/urllib", b"x").close()
    input()
"""


@contextmanager
def notebook(folder):
    """Yields a function that runs a cell, and gives its status and what it printed."""

    def cell(code):
        shown = []
        reply = client.execute_interactive(code, timeout=TIMEOUT, output_hook=shown.append, stop_on_error=False)
        return reply["content"]["status"], "".join(each["content"].get("text", "") for each in shown)

    with (folder / "kernel.log").open("w") as log:
        manager, client = start_new_kernel(TIMEOUT, cwd=folder, stderr=log)
    try:
        yield cell
    finally:
        client.stop_channels()
        manager.shutdown_wait_time = TIMEOUT
        manager.shutdown_kernel()
    assert WARNING not in (folder / "kernel.log").read_text()


def test_a_jupyter_kernel(job, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(job.folder / "home"))
    with notebook(job.folder) as cell:
        for code in (f"{STEPS}otel_framework.instrument()", "train(30)", "otel_framework.instrument()"):
            assert cell(code) == ("ok", "")
        assert cell("with otel_framework.step(): 1 / 0") == ("error", "")
        assert cell("train(30)") == ("ok", "")
        wait_until(lambda: list(job.runs.glob("*/*/process.json")) and job.summary()["steps"] == 60)
        assert job.summary()["status"] == "running"
    kept = {span["ml.step.number"]: span["ml.step.kept"] for span in job.stored().spans("train.step")}
    assert (kept[29], kept[30], kept[60], job.summary()["status"]) == ("last", "failed", "last", "finished")


def test_the_jobs_requests_become_spans_and_our_exports_do_not(job, receiver):
    with Receiver() as server:
        process = job.start(FETCHING, server.http, OTEL_METRIC_EXPORT_INTERVAL=100, **receiver.variables())
        wait_until(lambda: receiver.steps() == 3)  # so there were exports while the instrumentations were on
        process.stdin.write("\n")
        job.finish(process)
    for telemetry in (receiver, job.stored()):
        calls = [(span["http.url"], span.get("ml.step.number")) for span in telemetry.spans("POST")]
        assert calls == [*((f"{server.http}/requests", step) for step in range(3)), (f"{server.http}/urllib", None)]
        assert {span.name for span in telemetry.spans()} == {"POST", "train.step", "data"}
