"""OTLP to a real receiver, healthy or not."""

import subprocess

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from support.job import wait_until
from support.receiver import HANG, Receiver
from support.tunnel import Tunnel

PROTOCOLS = ("http/protobuf", "http/json", "grpc")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_the_receiver_gets_what_the_folder_holds(job, receiver, protocol, compression):
    variables = {"OTEL_EXPORTER_OTLP_HEADERS": "X-Key=s3cret%20key", "OTEL_EXPORTER_OTLP_COMPRESSION": compression}
    result = job.run("train(3)", **receiver.variables(protocol), **variables)

    assert result.stdout == ""
    assert receiver.trees() == ["forward"] * 3
    assert [span.message for span in receiver.spans()] == [span.message for span in job.stored().spans()]
    assert receiver.steps() == job.stored().steps() == 3
    assert [record.name for record in receiver.logs()] == ["ml.run.start", "ml.run.end"]
    assert {headers["x-key"] for headers in receiver.headers} == {"s3cret key"}
    assert not any(b"s3cret" in file.read_bytes() for file in job.runs.rglob("*") if file.is_file())


@pytest.mark.parametrize("back_end", ["upb", "python"])  # MindSpore selects the second
def test_a_request_that_is_encoded_in_pieces_arrives_whole(job, receiver, back_end):
    variables = {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": back_end, "OTEL_FRAMEWORK_STEPS": "all"}
    job.run("train(40)", **receiver.variables(), **variables)

    arrived, stored = ([(span.message, span.resource) for span in each.spans()] for each in (receiver, job.stored()))
    assert len(arrived) == 80 and arrived == stored


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_tls(job, protocol):
    pem = job.folder / "server.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    with Receiver(certificate=pem) as receiver:
        job.run("train(1)", **receiver.variables(protocol), warnings=1)
        assert receiver.steps() == 0
        job.run("train(2)", **receiver.variables(protocol), OTEL_EXPORTER_OTLP_CERTIFICATE=pem)
        assert receiver.steps() == 2


def test_nothing_touches_the_network_until_asked(job):
    script = """
        import sys
        sys.addaudithook(lambda event, args: event.startswith(("socket.connect", "socket.getaddr")) and print(event))
        train(3)
    """
    result = job.run(script)
    assert result.stdout == ""
    assert "--endpoint http://localhost:4318" in result.stderr


def test_a_signals_own_endpoint_is_used_as_it_is(job, receiver):
    job.run("train(1)", OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{receiver.http}/mine/traces")
    assert set(receiver.paths) == {"/mine/traces"}


def test_metrics_go_out_while_the_job_runs(job, receiver):
    process = job.start("train(7); input()", **receiver.variables(), OTEL_METRIC_EXPORT_INTERVAL=100)
    wait_until(lambda: receiver.steps() == 7)
    print(file=process.stdin, flush=True)
    job.finish(process)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("fault", ["refuses", HANG, 429, 503, 401])
def test_a_bad_collector_gives_one_warning_and_send_delivers_later(job, receiver, protocol, fault):
    with Receiver(lambda signal: fault) as bad:
        variables = bad.variables(protocol)
        if fault == "refuses":
            variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = bad.refusing
        # An exit that waited for this time-out would outlast the test's patience.
        result = job.run("train(5); print('done')", **variables, OTEL_EXPORTER_OTLP_TIMEOUT=3600, warnings=1)

    assert result.stdout == "done\n"
    assert "otel-framework send" in result.warnings[0]
    job.cli("send", "--endpoint", receiver.variables(protocol)["OTEL_EXPORTER_OTLP_ENDPOINT"], "--protocol", protocol)
    assert (receiver.steps(), len(receiver.trees()), len(receiver.logs("ml.run.end"))) == (5, 5, 1)


def test_a_collector_that_recovers_gets_everything_once(job, receiver):
    receiver.answer = lambda signal: 503
    process = job.start("train(4); input()", **receiver.variables())
    wait_until(lambda: receiver.paths.count("/v1/traces") > 1)
    receiver.answer = lambda signal: 200
    print(file=process.stdin, flush=True)
    job.finish(process, warnings=1)
    assert [span["ml.step.number"] for span in receiver.spans("train.step")] == [0, 1, 2, 3]


def test_a_hanging_collector_does_not_stop_the_run_folder(job, receiver):
    receiver.answer = lambda signal: HANG
    process = job.start("train(2); input(); train(3); input()", **receiver.variables())
    wait_until(lambda: "/v1/traces" in receiver.paths)
    print(file=process.stdin, flush=True)
    wait_until(lambda: job.stored().steps() == 5)


def test_a_receiver_of_traces_alone_still_gets_them(job, receiver):
    receiver.answer = lambda signal: 200 if signal == "traces" else 404
    result = job.run("train(2)", **receiver.variables(), warnings=1)
    assert "_EXPORTER=none" in result.warnings[0]
    assert len(receiver.trees()) == 2
    assert "does not accept metrics (HTTP 404) or logs" in job.cli("send", "--endpoint", receiver.http).stdout


def test_a_redirect_is_not_followed(job, receiver):
    receiver.answer = lambda signal: 307
    job.run("train(1)", **receiver.variables(), warnings=1)
    assert not any(path.startswith("/moved") for path in receiver.paths)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_rejected_spans_are_reported(job, receiver, protocol):
    receiver.body = ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()
    endpoint = receiver.grpc if protocol == "grpc" else f"{receiver.http}/v1/traces"
    variables = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    assert "rejected 1" in job.run("train(1)", **variables, warnings=1).warnings[0]
    assert "rejected 1 span" in job.cli("send", **variables, code=1).stderr


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_job_that_logs_everything_sees_no_header(job, receiver, protocol):
    script = "import logging; logging.basicConfig(level=0); train(1)"
    result = job.run(script, **receiver.variables(protocol), OTEL_EXPORTER_OTLP_HEADERS="key=s3cret")
    assert (receiver.steps(), "DEBUG" in result.stderr, "s3cret" in result.stderr) == (1, False, False)


def test_a_grpc_request_larger_than_the_receivers_window(job, receiver):
    script = """
        from opentelemetry import trace
        for _ in range(8):
            trace.get_tracer("job").start_span("long", attributes={"text": "x" * 400_000}).end()
    """
    job.run(script, **receiver.variables("grpc"))
    assert [len(span["text"]) for span in receiver.spans("long")] == [400_000] * 8


def test_grpc_to_an_http_port_says_so(job, receiver):
    result = job.run("train(1)", **receiver.variables() | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, warnings=1)
    assert "is it an HTTP port?" in result.warnings[0]


def test_grpc_through_a_proxy(job, receiver):
    with Tunnel() as proxy:
        job.run("train(2)", **receiver.variables("grpc"), grpc_proxy=f"http://me:p%40ss@{proxy.address}", no_proxy="")
    assert receiver.steps() == 2
    assert set(proxy.asked) == {(receiver.grpc.removeprefix("http://"), "Basic bWU6cEBzcw==")}
