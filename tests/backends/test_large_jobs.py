"""Jobs that are too wide or too long to run here, made from copies of what a real rank sent."""

import time
from contextlib import closing
from copy import deepcopy
from urllib.request import Request

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from support.job import Job, wait_until
from support.receiver import Receiver
from support.servers import Collector, get, open_url

# It has all that a usual job has: loader workers, a loss scaler, clipping, collectives, a checkpoint and evaluation.
USUAL = """
    import os, time, torch, otel_framework
    if os.getenv("CUDA_VISIBLE_DEVICES"):
        import fake_cuda
    model = torch.nn.Sequential(torch.nn.Embedding(2, 4), torch.nn.Linear(4, 1))
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.01), torch.amp.GradScaler("cpu", init_scale=8.0)
    loader = torch.utils.data.DataLoader(torch.ones(24, 4, dtype=torch.long), 2, num_workers=1)
    for x in loader:
        scaler.scale(model(x).square().sum()).backward()
        with otel_framework.phase("collective"):
            time.sleep(0.11)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    torch.save(model.state_dict(), "model.pt")
    model.eval()
    with torch.no_grad():
        for x in loader:
            model(x)
"""
SAVING = """
    import sys, time, otel_framework
    for _ in range(3):
        with otel_framework.step(), otel_framework.phase(sys.argv[1]):
            time.sleep(0.1)
"""
RANKS = 4


def last_export(job, *command, **variables):
    """The newest points of each metric that the job sends, in one request."""
    with Receiver() as receiver:
        job.run(*command, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.http, **variables)
    sent = [each for request in receiver.requests for each in getattr(request, "resource_metrics", ())]
    newest = {m.name: (scope.scope, m) for each in sent for scope in each.scope_metrics for m in scope.metrics}
    scopes = [{"scope": scope, "metrics": [metric]} for scope, metric in newest.values()]
    return ExportMetricsServiceRequest(resource_metrics=[{"resource": sent[-1].resource, "scope_metrics": scopes}])


def points(request):
    for scope in request.resource_metrics[0].scope_metrics:
        for metric in scope.metrics:
            yield from ((metric, point) for point in getattr(metric, metric.WhichOneof("data")).data_points)


def repeated(request, times, at):
    """What the rank would send at that time, if it had done its work so many times and were still running."""
    request = deepcopy(request)
    for metric, point in points(request):
        point.start_time_unix_nano, point.time_unix_nano = 0, int(at * 1e9)
        del point.exemplars[:]
        if metric.name == "ml.run.active":
            point.as_int = 1
        elif metric.HasField("histogram"):
            point.count, point.sum = point.count * times, point.sum * times
            point.bucket_counts[:] = [count * times for count in point.bucket_counts]
        elif metric.sum.is_monotonic:
            setattr(point, field := point.WhichOneof("value"), getattr(point, field) * times)
    return request


def send(collector, request, run, rank=0):
    for pair in request.resource_metrics[0].resource.attributes:
        if pair.key == "ml.rank":
            pair.value.int_value = rank
        elif pair.key in ("ml.run.id", "service.instance.id"):
            pair.value.string_value = run if pair.key == "ml.run.id" else f"{run}-{rank}"
    headers = {"content-type": "application/x-protobuf"}
    open_url(Request(f"{collector.http}/v1/metrics", request.SerializeToString(), headers), timeout=60).close()


def send_history(collector, request, run, minutes, ranks=1):
    """As if each rank had done nothing but repeat its steps, from the first of those minutes ago."""
    seconds, now = sum(point.sum for metric, point in points(request) if metric.name == "ml.step.duration"), time.time()
    for ago in minutes:
        then = repeated(request, 1 + round((minutes[0] - ago) * 60 / seconds), now - ago * 60)
        for rank in range(ranks):
            send(collector, then, run, rank)


@pytest.fixture(scope="module", autouse=True)
def histories(stack, tmp_path_factory, gpu_variables):
    with closing(Job(tmp_path_factory.mktemp("job"))) as job:
        usual = last_export(job, USUAL, CUDA_VISIBLE_DEVICES=0, OTEL_FRAMEWORK_PEAK_FLOPS=10**6, **gpu_variables)
        saving, training = (last_export(job, SAVING, phase) for phase in ("checkpoint", "forward"))
    send_history(stack.collector, saving, "test-young", range(20, -1, -4))
    send_history(stack.collector, training, "test-training", range(32, -1, -4))
    send_history(stack.collector, saving, "test-saving", range(32, -1, -4))
    send_history(stack.collector, usual, "test-wide", (5, 0), RANKS)
    folder = tmp_path_factory.mktemp("thinning")
    thinning = stack.own(Collector(folder, "collector.yaml", "large-jobs.yaml", **stack.backends))
    send_history(thinning, usual, "test-thinned", (5, 0), RANKS + 1)


def test_native_histograms_keep_1000_ranks_under_100000_series(stack):
    def series(prometheus, metric=""):
        return get(f"{prometheus.url}/api/v1/series", **{"match[]": f'{metric}{{ml_run_id="test-wide"}}'})

    native = stack.storing["native"]
    wait_until(lambda: len(series(native, "rank:ml_own_work_seconds:mean10m")) == RANKS)
    found = series(native)
    expected = {"hw_power_watts", "system_filesystem_limit_bytes", "ml_phase_device_duration_seconds", "ml_loss"}
    assert expected <= {each["__name__"] for each in found}
    assert len(found) / RANKS * 1000 < 100_000
    wait_until(lambda: len(series(stack.storing["classic"])) > 10 * len(found))


def test_the_collectors_recipe_keeps_1000_ranks_under_100000_series(stack):
    def of(rank, metric=""):
        return f'{metric}{{ml_run_id="test-thinned", ml_rank="{rank}"}}'

    def series(rank, metric=""):
        return get(f"{stack.prometheus.url}/api/v1/series", **{"match[]": of(rank, metric)})

    own_work = "rank:ml_own_work_seconds:mean10m"
    wait_until(lambda: series(0, own_work) and series(RANKS, own_work))
    whole, thinned = len(series(0)), len(series(RANKS))
    assert whole > 10 * thinned and RANKS * whole + (1000 - RANKS) * thinned < 100_000
    for metric, labels in (
        ("ml_step_duration_seconds_sum", ""),
        ("ml_step_duration_seconds_count", ""),
        ("ml_phase_duration_seconds_sum", ""),
        ("ml_phase_duration_seconds_count", ', ml_phase="other"'),
    ):
        training = (f'{of(rank, metric)[:-1]}, ml_step_kind="train"{labels}}}' for rank in (0, RANKS))
        kept, extracted = (stack.prometheus.values(f"sum(last_over_time({each}[1h]))") for each in training)
        assert kept and extracted == pytest.approx(kept)


def test_low_goodput_is_an_alert_after_half_an_hour(prometheus):
    def runs():
        found = get(f"{prometheus.url}/api/v1/series", **{"match[]": 'ALERTS{alertname="TrainingLowGoodput"}'})
        return [(each["ml_run_id"], each["alertstate"]) for each in found]

    assert wait_until(runs) == [("test-saving", "firing")]
    judged = 'last_over_time(rank:ml_running{ml_run_id=~"test-young|test-training"}[1h])'
    wait_until(lambda: prometheus.values(judged) == [1, 1])
    assert runs() == [("test-saving", "firing")]
