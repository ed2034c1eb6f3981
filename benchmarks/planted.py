"""How often each problem of ../shared/cases/planted.py is named rightly, and nothing else. It needs a quiet machine."""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.job import BIN, Job, wait_until  # noqa: E402

PROGRAM = ROOT.parent / "shared/cases/planted.py"
TORCHRUN = [BIN / "torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
# By problem and ranks: each finding's kind, rank, step, phase and innermost function.
CASES = {
    ("none", 1): [],
    ("none", 2): [],
    ("loader", 1): [("input_bound", 0, None, "data", None)],
    ("stall", 1): [("slow_step", 0, 60, "other", "flaky_upload")],
    ("leak", 1): [("memory_growth", 0, None, None, None)],
    ("crash", 1): [("crash", 0, 60, None, "main")],
    ("hang", 2): [("hang", 1, 60, "other", "flaky_upload"), ("hang", 0, 61, "collective", "_engine_run_backward")],
    ("rank", 2): [("straggler", 0, None, "forward", None)],
    ("rankbwd", 2): [("straggler", 0, None, "backward", None)],
}


def findings(problem, ranks):
    with tempfile.TemporaryDirectory() as folder, closing(Job(Path(folder))) as job:
        variables = {"PROBLEM": problem, "GLOO_SOCKET_IFNAME": "lo"}
        variables |= {"OTEL_FRAMEWORK_HANG_SECONDS": 5} if problem == "hang" else {}
        process = job.start(PROGRAM, python=TORCHRUN if ranks > 1 else (), **variables)
        if problem == "hang":
            wait_until(lambda: any('"hung": true' in file.read_text() for file in job.runs.glob("*/*/process.json")))
            found = wait_until(lambda: job.summary()["findings"])
            process.terminate()
            job.finish(process, code=None)
        else:
            job.finish(process, code=None)
            found = job.summary()["findings"]
    return [(f["kind"], f["rank"], f["step"], f["phase"], f["stack"] and f["stack"].split()[-1]) for f in found]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("only", nargs="*", help="such as stall:1 or rank:2")
    options, failed = parser.parse_args(), False
    runs, cases = options.runs, [key for key in CASES if not options.only or f"{key[0]}:{key[1]}" in options.only]
    for problem, ranks in cases:
        expected = CASES[problem, ranks]
        wrong = [found for _ in range(runs) if (found := findings(problem, ranks)) != expected]
        print(f"{problem} on {ranks}: right {runs - len(wrong)} of {runs} times", *wrong, sep="\n  ", flush=True)
        failed |= bool(wrong)
    raise SystemExit(failed or not cases)


if __name__ == "__main__":
    main()
