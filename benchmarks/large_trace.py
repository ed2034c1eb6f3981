"""What `import` takes for a made-up Kineto trace of 1 GB. Its events are short, so that there are many."""

import json
import os
import tempfile
from pathlib import Path

from many_ranks import measured

BYTES = 10**9
STEP_US, OPERATORS = 10**5, 5000


def event(category, name, start, duration, thread=1):
    return f'{{"ph":"X","cat":"{category}","name":"{name}","pid":1,"tid":{thread},"ts":{start},"dur":{duration}}},\n'


def write(path):
    """Returns the number of steps."""
    with path.open("w") as file:
        file.write('{"traceEvents": [\n')
        for step in range(BYTES):
            if file.tell() >= BYTES:
                break
            origin = 1_700_000_000_000_000 + step * STEP_US
            for index in range(OPERATORS):
                start = origin + 20 * index
                file.write(event("cpu_op", "aten::mm", start + 1, 3))
                file.write(event("cpu_op", f"aten::op{index % 100}", start, 10))
                file.write(event("kernel", f"kernel{index % 50}", start + 5, 7.5, thread=7))
            file.write(event("user_annotation", f"ProfilerStep#{step}", origin, STEP_US))
        file.write("{}]}")
    return step


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        steps = write(Path("trace.json"))
        output, seconds, peak = measured("import", "trace.json", "--json")
    (profile,) = json.loads(output)["profiles"]
    calls = steps * OPERATORS
    found = sum(row["total_us"] for row in profile["kernels"]), sum(row["self_us"] for row in profile["operators"])
    met = found == (7.5 * calls, 10 * calls) and profile["overview"]["steps"] == steps and peak < BYTES
    print(f"A 1 GB trace of {3 * calls:,} events: {seconds:.0f} s, {peak / 1e6:.0f} MB")
    print(f"Target: exact totals, in under 1 GB: {'met' if met else 'MISSED'}.")
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
