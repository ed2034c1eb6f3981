"""How much longer a job takes to exit when its collector is in trouble, and how much a SIGKILL loses."""

import signal
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.job import Job
from support.receiver import HANG, Receiver

TARGET_SECONDS = 2
REPEATS = 3


def exit_seconds(job, **options):
    process = job.start("train(1000); print(flush=True)", **options)
    process.stdout.readline()
    ended = time.monotonic()
    process.communicate()
    return time.monotonic() - ended


def seconds_lost_to_sigkill(job, after):
    process = job.start("import time\nwhile True: train(1); print(time.monotonic(), flush=True); time.sleep(0.01)")
    ends = [float(process.stdout.readline())]
    time.sleep(after)
    process.send_signal(signal.SIGKILL)
    ends += map(float, process.stdout.read().split())
    process.wait()
    return ends[-1] - ends[min(job.summary()["steps"], len(ends)) - 1]


def main():
    figures = {}
    with tempfile.TemporaryDirectory() as folder, closing(Job(Path(folder))) as job:
        alone = min(exit_seconds(job, launcher=False) for _ in range(REPEATS))
        for protocol in ("http/protobuf", "grpc"):
            for fault in (200, "refuses", HANG, 429, 503):
                with Receiver(lambda signal, fault=fault: fault) as receiver:
                    variables = receiver.variables(protocol)
                    if fault == "refuses":
                        variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.refusing
                    worst = max(exit_seconds(job, **variables) for _ in range(REPEATS))
                figures[f"added to exit, {protocol}, collector: {fault}"] = worst - alone
        figures["lost to SIGKILL"] = max(seconds_lost_to_sigkill(job, 2 + part / REPEATS) for part in range(REPEATS))
    print(f"\nThe worst of {REPEATS} runs")
    for title, seconds in figures.items():
        print(f" {title:50}{seconds:5.2f} s")
    met = max(figures.values()) <= TARGET_SECONDS
    print(f"Target: at most {TARGET_SECONDS} s: {'met' if met else 'MISSED'}.")
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
