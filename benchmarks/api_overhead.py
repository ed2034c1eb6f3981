"""What one traced call gains, beside a stock exported span, torch.profiler and Paddle's own tracer.

Each variant is a process of its own, which times short turns of the same call with its tracing and without. The
processes take turns, since the machine's speed drifts. Exporting comes in bursts, so its cost is from one long turn.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))

from support.receiver import Receiver  # noqa: E402

SHARE_OF_STOCK = 1 / 25
LIST_SECONDS = 1
ROUNDS = 40
LONG_TURN_SECONDS = 10
LAUNCHER = Path(sys.executable).with_name("opentelemetry-instrument")
VARIANTS = {
    "torch.add": {"ours": "otel-framework", "stock": "a stock SDK span", "profiler": "torch.profiler, with shapes"},
    "paddle.add": {"ours": "otel-framework", "reference": "Paddle's tracer"},
}


class Variant:
    def __init__(self, api, name, stack):
        self.api, self.name, self.turns = api, name, []
        self.receiver = stack.enter_context(Receiver())
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (self.folder / "api.yaml").write_text(f"apis:\n  - {api}\n")
        environment = {key: value for key, value in os.environ.items() if "OTEL_" not in key} | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.receiver.http,
            "OTEL_FRAMEWORK_SUMMARY": "false",
            "OTEL_FRAMEWORK_APIS": api,
        }
        if name == "reference":
            environment["FLAGS_trace_api"] = "api.yaml,calls.txt"
        command = [*([LAUNCHER] if name == "ours" else []), sys.executable, HERE / "measured_call.py", api, name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = stack.enter_context(subprocess.Popen(command, cwd=self.folder, env=environment, **pipes))

    def run(self, length=1):
        print(length, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("{"):  # Paddle's tracer prints too
                return self.turns.append(json.loads(line))
        raise SystemExit(f"the {self.name} process failed")

    def finish(self):
        """A variant that lost its calls must not pass for a cheap one."""
        self.process.stdin.close()
        self.process.wait()
        made = sum(turn["calls"] for turn in self.turns)
        recorded = {
            "ours": lambda: self.receiver.total("ml.api.calls"),
            "stock": self.receiver.span_count,
            "profiler": lambda: sum(turn["events"] for turn in self.turns),
            "reference": lambda: len((self.folder / "calls.txt").read_text().splitlines()),
        }[self.name]()
        if recorded != made:
            raise SystemExit(f"{self.name} recorded {recorded} of {made} calls")

    def figures(self):
        """Microseconds of the bare call, and those gained."""
        _, *turns, long = self.turns
        gain = statistics.median((turn["with"] - turn["without"]) / turn["calls"] for turn in turns)
        background = long["background"] / long["calls"]
        return statistics.median(turn["without"] / turn["calls"] for turn in turns) / 1e3, (gain + background) / 1e3


def measure_calls():
    with ExitStack() as stack:
        variants = [Variant(api, name, stack) for api, names in VARIANTS.items() for name in names]
        for _ in range(ROUNDS):
            for variant in variants:
                variant.run()
        for variant in variants:
            exports = variant.name in ("ours", "stock")
            variant.run(int(LONG_TURN_SECONDS * 1e9 / variant.turns[-1]["with"]) if exports else 1)
            variant.finish()
    return {(variant.api, variant.name): variant.figures() for variant in variants}


def measure_list():
    """Seconds that a list of 1,000 names adds to the start, reading it included."""
    script = """if True:
        import os, time, torch, otel_framework
        names = [name for name in dir(torch) if not name.startswith("_")][:1000]
        open("api.yaml", "w").write("apis:\\n" + "".join(f"  - torch.{name}\\n" for name in names))
        start = time.perf_counter()
        otel_framework.instrument()
        print(time.perf_counter() - start)
    """
    with tempfile.TemporaryDirectory() as folder:

        def start(apis):
            environment = os.environ | {"OTEL_FRAMEWORK_APIS": apis, "OTEL_FRAMEWORK_SUMMARY": "false"}
            return float(subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=environment))

        return statistics.median(start("api.yaml") - start("") for _ in range(3))


def main():
    figures, console = measure_calls(), Console(highlight=False)
    table = Table("", "", Column("bare, µs", justify="right"), Column("CPU gained, µs", justify="right"), box=None)
    for (api, name), (bare, gain) in figures.items():
        table.add_row(api, VARIANTS[api][name], f"{bare:.1f}", f"{gain:.1f}")
    console.print("\nOne call on two 8 by 8 tensors", table)
    share, seconds = figures["torch.add", "ours"][1] / figures["torch.add", "stock"][1], measure_list()
    met = 0 < share <= SHARE_OF_STOCK, seconds < LIST_SECONDS
    said = ["met" if each else "MISSED" for each in met]
    console.print(f"1/{1 / share:.0f} of stock. Target: at most 1/{1 / SHARE_OF_STOCK:.0f}: {said[0]}.")
    console.print(f"A list of 1,000 names loads in {seconds:.2f} s. Target: under {LIST_SECONDS} s: {said[1]}.")
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
