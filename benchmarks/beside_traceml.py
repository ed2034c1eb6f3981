"""otel-framework beside TraceML on a Hugging Face job, which neither needs edited: the cost, and what each names."""

import json
import re
import statistics
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.job import BIN, Job

PROGRAM = Path(__file__).with_name("trainer_job.py")
COMMANDS = {
    "no tool": [sys.executable, PROGRAM],
    "otel-framework": [BIN / "opentelemetry-instrument", sys.executable, PROGRAM],
    "TraceML": [BIN / "traceml", "run", "--no-save-training-output", PROGRAM],
}
PROBLEMS = ("none", "slow_dataset", "slow_callback", "checkpoints", "anomaly", "leak", "nan", "zero_rate")
FIRST_MINUTE, SECONDS = 62, 100


@contextmanager
def new_job():
    with tempfile.TemporaryDirectory() as folder, closing(Job(Path(folder))) as job:
        yield job


def turn(process):
    """The median step, and the CPU time and memory of all but the training thread, helper processes included."""
    print(file=process.stdin, flush=True)
    answer = json.loads(next(line for line in process.stdout if line.startswith('{"step')))
    tree = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    others = sum(sum(each.cpu_times()[:2]) for each in tree) - answer["cpu"]
    return answer["step"], others, sum(each.memory_info().rss for each in tree), time.monotonic()


def cost():
    """The three processes take turns, since the machine's speed drifts."""
    with new_job() as job:
        processes = [job.begin(command, {"PROBLEM": "turns"}) for command in COMMANDS.values()]
        began, rounds = [turn(each) for each in processes][-1][-1], []
        while (age := time.monotonic() - began) < SECONDS:
            found = [turn(each) for each in processes]
            rounds += [found] if age > FIRST_MINUTE else []
        for process in processes:
            job.finish(process, code=None)
    print(f"A step takes {statistics.median(each[0][0] for each in rounds) * 1e3:.1f} ms. After the first minute:")
    for place, name in list(enumerate(COMMANDS))[1:]:
        low, median, high = statistics.quantiles(each[place][0] / each[0][0] - 1 for each in rounds)
        first, last = rounds[0][place], rounds[-1][place]
        print(f" {name}: a step takes {median:.1%} longer (quartiles {low:.1%} and {high:.1%});", end=" ")
        print(f"other threads and processes use {(last[1] - first[1]) / (last[3] - first[3]):.1%} of a core;", end=" ")
        print(f"{(last[2] - rounds[-1][0][2]) / 1e6:.0f} MB more memory", flush=True)


def verdicts(problem):
    with new_job() as job:
        for name in ("otel-framework", "TraceML"):
            job.finish(job.begin(COMMANDS[name], {"PROBLEM": problem}))
        ours = json.loads(job.cli("summary", "--json").stdout)["findings"]
        (theirs,) = (each.read_text() for each in job.folder.glob("logs/*/final_summary.txt"))
    print(problem, *(f"  ours: {each['kind']}: {each['message']}" for each in ours), sep="\n")
    said = re.findall(r"(?:Verdict|Why|STEP MEMORY|SYSTEM METRICS|PROCESS METRICS):[^|\n]*", theirs)
    print("  TraceML:", "; ".join(each.strip() for each in said), flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("cost", *PROBLEMS):
        cost() if part == "cost" else verdicts(part)
