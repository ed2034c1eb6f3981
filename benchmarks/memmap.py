"""What the pytest plugin adds to a test, and how long 100,000 tests take to pack."""

import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.gpus import stand_ins
from support.job import Job
from support.receiver import Receiver
from support.suite import Suite

TESTS, TARGET_MS = 10_000, 1
PACKED, BUDGET_MIB, TARGET_SECONDS = 100_000, 28 * 1024, 10

SIZES = {
    "any size": lambda chance: chance.randint(1, BUDGET_MIB),
    "mostly small": lambda chance: min(BUDGET_MIB, 300 + int(chance.lognormvariate(6, 1.3))),
    "tiny": lambda chance: chance.randint(1, 3),
    "all alike": lambda chance: 1024,
    "about a third": lambda chance: chance.randint(BUDGET_MIB // 4, BUDGET_MIB // 2),
    "over half": lambda chance: chance.randint(BUDGET_MIB // 2 + 1, BUDGET_MIB),
    "huge or tiny": lambda chance: chance.choice(
        [chance.randint(BUDGET_MIB - 2000, BUDGET_MIB), chance.randint(1, 50)]
    ),
}


def added_to_a_test(job):
    suite, worst = Suite(job), 0
    suite.write(f"@pytest.mark.parametrize('number', range({2 * TESTS}))\ndef test_nothing(number): pass")
    shutil.copy(Path(__file__).with_name("measured_tests.py"), job.folder / "conftest.py")
    print(f"\n{f'Each of {TESTS:,} empty tests':36}{'bare':>8}{'added':>10}")
    with Receiver() as receiver:
        for title, options, variables in (
            ("the map", [], {}),
            ("with a baseline and the NVML stub", ["--otel-memory-baseline=map.json"], stand_ins(job.folder)),
            ("as traces, over OTLP/HTTP", [], receiver.variables("http/protobuf")),
        ):
            suite.run("--otel-memmap=map.json", *options, **variables)
            assert len(suite.map()) == TESTS
            bare, added = (1e3 * float(each) for each in (job.folder / "seconds").read_text().split())
            print(f" {title:35}{bare:5.2f} ms{added:7.2f} ms")
            worst = max(worst, added)
    return worst


def seconds_to_pack(job):
    print(
        f"\nPacking {PACKED:,} tests into 28 GiB\n {'sizes':15}{'':7}{'groups':>9}{'at least':>10}  longest / mean time"
    )
    worst = 0
    for title, size in SIZES.items():
        chance = random.Random(0)
        tests = {f"test_{n}": {"mem_nvidia": size(chance), "time": chance.uniform(1, 60)} for n in range(PACKED)}
        (job.folder / "sizes.json").write_text(json.dumps(tests))
        started = time.monotonic()
        result = job.cli("memmap", "pack", "sizes.json", "--budget=28GiB", "--json")
        seconds = time.monotonic() - started
        times = [sum(tests[name]["time"] for name in group) for group in json.loads(result.stdout)["groups"]]
        sizes = [each["mem_nvidia"] for each in tests.values()]
        fewest = max(-(-sum(sizes) // BUDGET_MIB), sum(each > BUDGET_MIB / 2 for each in sizes))
        print(f" {title:15}{seconds:5.1f} s{len(times):9,}{fewest:10,}  {max(times) / statistics.fmean(times):.2f}")
        worst = max(worst, seconds)
    return worst


def main():
    with tempfile.TemporaryDirectory() as folder, closing(Job(Path(folder))) as job:
        met = [added_to_a_test(job) <= TARGET_MS, seconds_to_pack(job) < TARGET_SECONDS]
    print(f"Target: {TARGET_MS} ms a test, and {TARGET_SECONDS} s to pack: {'met' if all(met) else 'MISSED'}.")
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
