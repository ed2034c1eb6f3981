"""What `summary` and `report` take for a made-up run of 1,024 ranks, one of them slow, and for ten times its steps."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
RANKS, STRAGGLER, STEPS = 1024, 777, (100, 1000)
SECONDS, BYTES, REPORT_BYTES = 30, 10**9, 2 * 10**6
MAKE = f"""
import sys, pathlib
from support.runs import lockstep, write_run
slow = lambda rank, step: {{"forward": 0.04}} if rank == {STRAGGLER} else {{}}
write_run(pathlib.Path(sys.argv[1]), lockstep({RANKS}, int(sys.argv[2]), slow))
"""


def measured(*arguments):
    """The command's output, seconds and peak memory."""
    start, program = time.monotonic(), Path(sys.executable).with_name("otel-framework")
    with subprocess.Popen([program, *arguments], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments[0]} failed")
    return output, time.monotonic() - start, usage.ru_maxrss * 1024


def main():
    met, costs = True, []
    for steps in STEPS:
        with tempfile.TemporaryDirectory() as folder:
            run, page = Path(folder, "run"), Path(folder, "report.html")
            # In another process, since a child's peak memory starts from its parent's.
            subprocess.run([sys.executable, "-c", MAKE, run, str(steps)], cwd=HERE.parent / "tests", check=True)
            output, seconds, peak = measured("summary", run, "--json")
            _, report_seconds, _ = measured("report", run, "-o", page)
            size = page.stat().st_size
        named = [(each["kind"], each["rank"], each["phase"]) for each in json.loads(output)["findings"]]
        print(f"{RANKS:,} ranks, {steps:,} steps: summary {seconds:.1f} s, {peak / 1e6:.0f} MB, {named}")
        print(f"  report {report_seconds:.1f} s, {size / 1e6:.2f} MB")
        met &= named == [("straggler", STRAGGLER, "forward")] and seconds < SECONDS and peak < BYTES
        met &= size < REPORT_BYTES
        costs.append(seconds)
    met &= costs[1] <= costs[0] * STEPS[1] / STEPS[0]
    print(f"Target: named, in {SECONDS} s and 1 GB, at most linear in the steps: {'met' if met else 'MISSED'}.")
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
