"""What the stack sampler costs, how near its shares are to the truth, and the same job beside `py-spy record`."""

import argparse
import json
import statistics
import sys
import tempfile
from contextlib import closing
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.job import BIN, Job

PROGRAM = Path(__file__).with_name("sampled_job.py")
MOST_COST = {"In the first minute": 0.01, "After it": 0.003}
MOST_ERROR = 0.05
SECONDS, ROUNDS, ROUND_SECONDS = 60, 7, 6


def cost(job):
    found, met = json.loads(job.run(PROGRAM, "cost", str(SECONDS)).stdout), True
    for (title, most), (cpu, delay) in zip(MOST_COST.items(), found, strict=True):
        met &= (is_met := max(cpu, delay) <= most)
        print(f"{title}, the sampler uses {cpu:.2%} of a core and delays the steps by {delay:.2%}.", end=" ")
        print(f"Target: at most {most:.1%}: {'met' if is_met else 'MISSED'}.")
    return met


def accuracy(job):
    errors = []
    for function, milliseconds in product(("in_python", "holding_the_gil", "asleep"), ("1", "3", "30")):
        true = json.loads(job.run(PROGRAM, "share", str(SECONDS), function, milliseconds).stdout)
        summary = job.summary()
        sampled = sum(each["share"] for each in summary["hotspots"] if each["function"] == function)
        errors.append(abs(sampled - true))
        samples = summary["stack_samples"]
        print(f" {function:16}{milliseconds:>3} ms: {sampled:.1%} of {samples} samples; truly {true:.1%}", flush=True)
    print(f"Target: within {100 * MOST_ERROR:.0f} points: {'met' if max(errors) <= MOST_ERROR else 'MISSED'}.")
    return max(errors) <= MOST_ERROR


def beside_py_spy(job):
    command = [sys.executable, PROGRAM, "rate", str(ROUND_SECONDS)]
    ways = {
        "otel-framework": [BIN / "opentelemetry-instrument"],
        "py-spy record": [BIN / "py-spy", "record", "--output", "flame.svg", "--"],
    }

    def rate(prefix):
        lines = job.finish(job.begin([*prefix, *command], {}), code=None).stdout.splitlines()
        return next(float(line) for line in lines if line[:1].isdigit())

    rounds = [[rate(prefix) for prefix in ([], *ways.values())] for _ in range(ROUNDS)]
    for place, name in enumerate(ways, 1):
        low, median, high = statistics.quantiles(each[0] / each[place] - 1 for each in rounds)
        print(f"With {name}, a step takes {median:.1%} longer (quartiles {low:.1%} and {high:.1%}).")
    return True


def main():
    parts = {each.__name__: each for each in (cost, accuracy, beside_py_spy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=", ".join(parts))
    with tempfile.TemporaryDirectory() as folder, closing(Job(Path(folder))) as job:
        met = [parts[name](job) for name in parser.parse_args().only or parts]
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
