"""Long and rough runs. Name some scenarios to run only those."""

import json
import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import support.job
from support.job import Job, wait_until
from support.receiver import Receiver

MILLION, SETTLED = 1_000_000, 100_000
FEWER = 300_000  # where a step costs much more
GROWTH_MIB = 10
FOLDER_MIB = 4  # small, so that the busier runs rotate
FORKS, KILLS = 200, 12
KEPT_WORKERS = 128
LATENCY_SECONDS = 0.1

TORCH = """
import torch
model, batch = torch.nn.Linear(4, 1), torch.ones(2, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-9, foreach=False)

def step(index):
    model(batch).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
PLAIN = """
def step(index):
    train(1)
"""
CHANGING = """
import torch
from otel_framework import phase, stats, step as marked

def step(index):
    with marked(), phase(f"part {index}"):
        torch.empty(index, 0)
        stats.int_stat(f"items{index}").add(1)
        stats.int_stat("items", attributes={"file": index}).add(1)
"""
MEASURED = f"""
import json, psutil, sys
process, resident = psutil.Process(), []
for index in range(1, int(sys.argv[1]) + 1):
    step(index)
    if index >= {SETTLED} and index % 5000 == 0:
        resident.append(process.memory_info().rss)
print(json.dumps(resident))
"""
FORKING = f"""
import os, random, signal, time
from opentelemetry import metrics, trace
from otel_framework import stats
counter, draw = metrics.get_meter("job").create_counter("items"), random.Random(0).random
for _ in range({FORKS}):
    train(20)
    counter.add(1)
    time.sleep(0.02 * draw())
    if (child := os.fork()) == 0:
        signal.alarm(60)  # one that hangs fails the run
        stats.int_stat("children").add(1)
        trace.get_tracer("job").start_span("child").end()
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
time.sleep(3)
"""
PACED = """
import time
from otel_framework import phase, step
began = time.monotonic()
for index in range({steps}):
    with step():
        for name in ("data", "forward", "backward", "optimizer"):
            with phase(name):
                pass
    time.sleep(max(0, began + index / {rate} - time.monotonic()))
"""


def mib(folder, pattern="*"):
    return sum(file.stat().st_size for file in folder.rglob(pattern) if file.is_file()) / 2**20


def exactly(what, found, wanted):
    return what, f"{found:,}", f"{wanted:,}", found == wanted


def at_most(what, found, limit):
    return what, f"{round(found, 1):,}", f"<= {limit:,}", found <= limit


def long_run(job, loop, steps, warnings, **variables):
    usual = {"OTEL_FRAMEWORK_DIR_MIB": FOLDER_MIB}
    resident = json.loads(job.run(loop + MEASURED, str(steps), warnings=warnings, **usual | variables).stdout)
    yield exactly("steps in the folder", job.summary()["steps"], steps)
    yield at_most("most MiB above step 100,000", (max(resident) - resident[0]) / 2**20, GROWTH_MIB)
    yield at_most("MiB in numbered files", mib(job.runs, "*-[0-9]*.jsonl"), FOLDER_MIB)
    yield at_most("MiB in the run folder", mib(job.runs), FOLDER_MIB + 2)


def torch_collector_up(job, receiver):
    yield from long_run(job, TORCH, MILLION, 0, **receiver.variables())
    yield exactly("steps at the collector", receiver.steps(), MILLION)


def collector_down(job, receiver):
    yield from long_run(job, PLAIN, MILLION, 1, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.refusing)
    job.cli("send", "--endpoint", receiver.http)
    yield exactly("steps that `send` delivers", receiver.steps(), MILLION)


def collector_down_every_step_traced(job, receiver):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.refusing, "OTEL_FRAMEWORK_STEPS": "all"}
    yield from long_run(job, PLAIN, FEWER, 1, **variables)


def changing_shapes_and_names(job, receiver):
    yield from long_run(job, CHANGING, FEWER, 1, OTEL_FRAMEWORK_APIS="torch.empty", **receiver.variables())
    yield exactly("API calls at the collector", receiver.total("ml.api.calls"), FEWER)


def forks(job, receiver, protocol):
    job.run(FORKING, **receiver.variables(protocol), OTEL_METRIC_EXPORT_INTERVAL=10, OTEL_FRAMEWORK_STEPS="all")
    yield exactly("step spans at the collector", len(receiver.spans("train.step")), 20 * FORKS)
    yield exactly("children's spans", len(receiver.spans("child")), FORKS)
    yield exactly("the parent's counter", receiver.total("items"), FORKS)
    yield exactly("children's stat in the folder", job.summary()["stats"][0]["value"], FORKS)
    yield at_most("children's folders", len(list(job.runs.glob("*/*"))) - 1, KEPT_WORKERS)


def forks_http(job, receiver):
    return forks(job, receiver, "http/protobuf")


def forks_grpc(job, receiver):
    return forks(job, receiver, "grpc")


def sigkill(job, receiver):
    draw, sound = random.Random(0).random, 0
    busy = {"OTEL_FRAMEWORK_STEPS": "all", "OTEL_FRAMEWORK_DIR_MIB": 1, "OTEL_METRIC_EXPORT_INTERVAL": 10}
    for run in map(str, range(KILLS)):
        process = job.start("while True: train(1)", **busy, OTEL_FRAMEWORK_RUN_ID=run)
        wait_until(lambda run=run: list(job.runs.glob(f"{run}/*/process.json")))
        time.sleep(3 * draw() ** 3)  # mostly early, when there is least to go on
        process.kill()
        process.communicate()
        summary = job.summary(run)
        job.cli("report", run, "-o", "report.html")
        job.cli("send", run, "--endpoint", receiver.http)
        sent = receiver.total("ml.steps", {"ml.run.id": run})
        sound += (summary["status"], sent) == ("lost", summary["steps"])
    yield exactly("runs that `summary`, `report` and `send` agree on", sound, KILLS)


def slow_collector(job, receiver):
    steps, rate = 10_000, 500
    receiver.answer = lambda signal: time.sleep(LATENCY_SECONDS) or 200
    job.run(PACED.format(steps=steps, rate=rate), warnings=None, **receiver.variables(), OTEL_FRAMEWORK_STEPS="all")
    yield exactly("steps at the collector", receiver.steps(), steps)
    yield exactly(f"spans at the collector, at {rate} steps/s", receiver.span_count(), 5 * steps)


SCENARIOS = (
    torch_collector_up,
    collector_down,
    collector_down_every_step_traced,
    changing_shapes_and_names,
    forks_http,
    forks_grpc,
    sigkill,
    slow_collector,
)


def main():
    support.job.TIMEOUT = 3600  # a million steps, on a busy machine
    known, met = {scenario.__name__: scenario for scenario in SCENARIOS}, True
    if unknown := set(sys.argv[1:]) - known.keys():
        raise SystemExit(f"no scenario {min(unknown)}; there are {', '.join(known)}")
    for name in sys.argv[1:] or known:
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as folder, closing(Job(Path(folder))) as job, Receiver() as receiver:
            rows = list(known[name](job, receiver))
        print(f"\n{name} ({time.monotonic() - began:.0f} s)")
        for what, found, wanted, passed in rows:
            print(f" {what:52}{found:>10}{wanted:>12}  {'met' if passed else 'MISSED'}", flush=True)
            met &= passed
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
