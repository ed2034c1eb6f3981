"""Forked and spawned processes."""

import pytest

WORKERS = """
    import multiprocessing, sys
    from opentelemetry import metrics, trace

    counter = metrics.get_meter("job").create_counter("items")

    def work():
        counter.add(1)
        trace.get_tracer("job").start_span("work").end()

    if __name__ == "__main__":
        counter.add(100)
        for _ in range(3):
            train(5)
            worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
            worker.start()
            worker.join()
            assert worker.exitcode == 0
"""


@pytest.mark.parametrize(("method", "protocol"), [("fork", "http/protobuf"), ("fork", "grpc"), ("spawn", "http/json")])
def test_a_worker_sends_its_own_telemetry_and_none_of_its_parents(job, receiver, method, protocol):
    result = job.run(WORKERS, method, **receiver.variables(protocol), OTEL_METRIC_EXPORT_INTERVAL=50)

    assert sorted(point.as_int for point in receiver.points("items")) == [1, 1, 1, 100]
    assert receiver.steps() == 15
    assert len({span.span_id for span in receiver.spans("work")}) == 3
    assert len({span.resource["ml.run.id"] for span in receiver.spans()}) == 1
    assert len(receiver.logs("ml.run.end")) == result.stderr.count("otel-framework: ") == 1
    assert (job.summary()["ranks"], job.summary()["steps"]) == (1, 15)


def test_workers_do_not_repeat_the_warning_about_a_dead_collector(job, receiver):
    job.run(WORKERS, "fork", OTEL_EXPORTER_OTLP_ENDPOINT=receiver.refusing, warnings=1)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_forks_in_the_middle_of_exports(job, receiver, protocol):
    script = """
        import os, sys
        for _ in range(60):
            train(20)
            if (child := os.fork()) == 0:
                sys.exit(7)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    """
    job.run(script, **receiver.variables(protocol), OTEL_METRIC_EXPORT_INTERVAL=10)
    assert receiver.steps() == 1200
    assert len(list(job.runs.glob("*/*"))) == 1


def test_a_child_that_records_nothing_leaves_nothing(job):
    script = "import subprocess, sys\ntrain(1)\nsubprocess.run([sys.executable, '-c', 'pass'], check=True)"
    assert job.run(script).stderr.count("otel-framework: ") == 1
    assert len(list(job.runs.glob("*/*"))) == 1


def test_the_jobs_of_a_sweep_share_a_run_but_no_trace(job):
    script = """
        import subprocess, sys
        if sys.argv[1:]:
            train(int(sys.argv[1]))
        else:
            for steps in "23":
                subprocess.run([sys.executable, __file__, steps], check=True)
    """
    job.run(script)
    assert len({span.trace_id for span in job.stored().spans("train.step")}) == 5
    summary = job.summary()
    assert summary["steps"] == 3
    assert "2 jobs" in summary["notes"][0]
