"""From a job, through the Collector, to Jaeger, Prometheus and the events file."""

import re

import pytest

from support.job import wait_until
from support.servers import Collector, Stack

TRAINING = """
    import torch
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.utils.data.DataLoader(torch.ones(50, 4), 2):
        model(x).sum().backward()
        optimizer.step()
"""
EVENTS = ["ml.run.end", "ml.run.start"]


def wait_for_all(stack, job, run, steps):
    stored = sorted(span.span_id.hex() for span in job.stored().spans() if span.resource["ml.run.id"] == run)
    assert stored
    wait_until(lambda: stack.jaeger.span_ids(run) == stored)
    wait_until(lambda: stack.prometheus.steps(run) == [steps])


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_training_job_is_found_in_jaeger(stack, job, protocol):
    run = f"test-{protocol[:4]}"
    variables = stack.collector.variables(protocol) | {"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
    job.run(TRAINING, OTEL_FRAMEWORK_RUN_ID=run, **variables)
    wait_for_all(stack, job, run, 25)

    (trace,) = stack.jaeger.traces(run, ml_step_number=7)
    step, *phases = sorted(trace["spans"], key=lambda span: (bool(span["references"]), span["startTime"]))
    assert [span["operationName"] for span in (step, *phases)] == [
        "train.step",
        "data",
        "forward",
        "backward",
        "optimizer",
    ]
    assert {(to["refType"], to["spanID"]) for span in phases for to in span["references"]} == {
        ("CHILD_OF", step["spanID"])
    }
    assert not any(each["warnings"] for trace in stack.jaeger.traces(run) for each in (trace, *trace["spans"]))
    wait_until(lambda: set(EVENTS) <= set(stack.events(run)))


@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_restarts_in_mid_run_lose_no_step(tmp_path, job, kill):
    script = """
        import select, sys
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            train(1)
    """
    with Stack(tmp_path / "stack") as stack:
        variables = {"OTEL_FRAMEWORK_RUN_ID": "run", "OTEL_FRAMEWORK_STEPS": "all", "OTEL_METRIC_EXPORT_INTERVAL": 500}
        process = job.start(script, **variables, **stack.collector.variables())

        def a_few_steps_later():
            before = job.stored().span_count()
            wait_until(lambda: job.stored().span_count() > before + 60)

        wait_until(lambda: stack.jaeger.traces("run"))
        # The Collector goes down with spans in its queue that Jaeger could not take.
        for server in (stack.jaeger, stack.collector):
            server.stop(kill)
            a_few_steps_later()
        for server in (stack.collector, stack.jaeger):
            server.start()
            a_few_steps_later()
        newest = job.stored().steps()
        wait_until(
            lambda: stack.prometheus.steps("run") > [newest] and stack.jaeger.traces("run", ml_step_number=newest)
        )
        job.finish(process, warnings=1)
        wait_for_all(stack, job, "run", job.stored().steps())


def record_offline(job, run, days_ago=0):
    job.run("train(1500)", OTEL_FRAMEWORK_RUN_ID=run, OTEL_FRAMEWORK_STEPS="all")
    for file in job.runs.glob(f"{run}/*/metrics-*.jsonl"):
        earlier = days_ago * 86400 * 10**9
        file.write_text(re.sub(r'(?<=UnixNano":")\d+', lambda at, by=earlier: str(int(at[0]) - by), file.read_text()))


def test_a_run_of_last_week_arrives_whole_through_send(stack, job):
    record_offline(job, "test-sent", days_ago=7)
    job.cli("send", "--endpoint", stack.collector.http)
    wait_for_all(stack, job, "test-sent", 1500)
    wait_until(lambda: stack.events("test-sent") == EVENTS)


def test_runs_arrive_whole_and_once_through_the_file_receiver(stack, job):
    record_offline(job, "test-read")
    loader = stack.own(
        Collector(job.folder / "loader", "load-runs.yaml", RUNS_FOLDER=job.runs, COLLECTOR_URL=stack.collector.http)
    )
    wait_for_all(stack, job, "test-read", 1500)
    loader.stop(kill=False)
    record_offline(job, "test-later")
    loader.start()
    wait_for_all(stack, job, "test-later", 1500)
    wait_until(lambda: stack.events("test-later") == EVENTS)
    assert stack.events("test-read") == EVENTS
    loader.stop()


def test_the_gateway_takes_only_its_token_and_the_agent_has_it(stack, job):
    (token := job.folder / "token").write_text("s3cret\n")
    gateway = stack.own(
        Collector(job.folder / "gateway", "collector.yaml", "gateway.yaml", TOKEN_FILE=token, **stack.backends)
    )
    job.run("train(2)", OTEL_FRAMEWORK_RUN_ID="test-refused")
    for protocol, reason in (("http/protobuf", "HTTP 401"), ("grpc", "gRPC UNAUTHENTICATED")):
        for headers in ("", "authorization=Bearer%20wrong"):
            refused = job.cli("send", **gateway.variables(protocol), OTEL_EXPORTER_OTLP_HEADERS=headers, code=1)
            assert reason in refused.stderr

    agent = stack.own(Collector(job.folder / "agent", "agent.yaml", TOKEN_FILE=token, GATEWAY_URL=gateway.http))
    job.run("train(3)", OTEL_FRAMEWORK_RUN_ID="test-agent", **agent.variables())
    wait_for_all(stack, job, "test-agent", 3)
    assert not stack.jaeger.traces("test-refused")
    assert "s3cret" not in agent.log + gateway.log
