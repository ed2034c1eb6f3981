import json
import random
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_framework.memmap.packing import Packing, pack
from otel_framework.memmap.selections import ctest_lines
from support.job import BIN
from support.suite import MIB

entries = st.fixed_dictionaries(
    {}, optional={"mem_nvidia": st.integers(0, 120) | st.floats(0, 120), "time": st.floats(0, 1e4)}
)


def packed(sizes, times, budget):
    tests = {
        str(n): {"mem_nvidia": size, "time": time} for n, (size, time) in enumerate(zip(sizes, times, strict=True))
    }
    return [sum(tests[name]["time"] for name in group) for group in pack(tests, "mem_nvidia", budget * MIB).groups]


@given(st.lists(entries, max_size=40), st.integers(1, 200))
def test_each_test_is_placed_once_and_no_group_exceeds_the_budget(figures, budget):
    tests = {str(number): each for number, each in enumerate(figures)}
    packing = pack(tests, "mem_nvidia", budget * MIB)
    placed = [name for names in (*packing.groups, packing.no_gpu, packing.unknown, packing.too_large) for name in names]
    assert sorted(placed) == sorted(tests)
    sizes = [sum(tests[name]["mem_nvidia"] for name in group) for group in packing.groups]
    assert all(0 < size <= budget for size in sizes)
    assert len(sizes) <= 2 * sum(sizes) / budget + 1
    assert all("mem_nvidia" not in tests[name] for name in packing.unknown)
    assert all(tests[name]["mem_nvidia"] == 0 for name in packing.no_gpu)
    assert all(tests[name]["mem_nvidia"] > budget for name in packing.too_large)
    assert pack(dict(reversed(tests.items())), "mem_nvidia", budget * MIB) == packing


def test_full_groups_are_still_even_in_time():
    assert packed([5] * 8, [9, 9, 9, 9, 1, 1, 1, 1], 10) == [10] * 4
    assert packed([6, 6, 4, 4], [8, 1, 8, 1], 10) == [9, 9]


def test_groups_are_few_and_even():
    chance = random.Random(1)
    sizes = [chance.randint(300, 6000) for _ in range(300)]
    times = packed(sizes, [chance.uniform(1, 60) for _ in sizes], 28672)
    assert len(times) <= sum(sizes) / 28672 + 2
    assert max(times) < 1.1 * min(times)


@pytest.fixture
def packs(job):
    sizes = {"a": 600, "b[x y]": 424, "c": 1024, "cpu": 0, "cpu.2": 0, "huge": 1025}
    tests = {name: {"mem_nvidia": size, "mem_reserved": 1, "time": 1} for name, size in sizes.items()} | {"new": {}}
    (job.folder / "map.json").write_text(json.dumps(tests))
    return lambda *options, **more: job.cli("memmap", "pack", "map.json", "--budget", "1 gib", *options, **more)


def test_each_format_accounts_for_every_test(packs):
    assert json.loads(packs("--json").stdout) == {
        "key": "mem_nvidia",
        "budget": 2**30,
        "groups": [["a", "b[x y]"], ["c"]],
        "no_gpu": ["cpu", "cpu.2"],
        "unknown": ["new"],
        "too_large": ["huge"],
    }
    ids = packs("--format=pytest")
    assert list(map(shlex.split, ids.stdout.splitlines())) == [
        ["a", "b[x y]"],
        ["c"],
        ["cpu", "cpu.2"],
        ["new"],
        ["huge"],
    ]
    assert packs("--format=ctest").stdout == "^a$|^b\\[x y\\]$\n^c$\n^cpu$|^cpu\\.2$\n^new$\n^huge$\n"
    assert ids.stderr.splitlines() == [
        "3 tests in 2 groups, each within 1 GiB of mem_nvidia.",
        "Using no GPU memory, so they can all run together: 2 tests (cpu, cpu.2).",
        "No mem_nvidia in the map, so each must run alone: 1 test (new).",
        "Too large for the budget, so each must run alone: 1 test (huge).",
    ]
    table = packs().stdout
    assert table.splitlines()[1].split()[:6] == ["1", "2", "1", "GiB", "2", "s"] and table.endswith(ids.stderr)


def test_another_key_and_a_list_of_tests(job, packs):
    (job.folder / "list").write_text("\ufeffhuge\r\n\r\nc \r\nunmapped\r\nc\r\n")
    result = json.loads(packs("--json", "--key=mem_reserved", "--tests=list").stdout)
    assert (result["groups"], result["unknown"]) == ([["c", "huge"]], ["unmapped"])
    assert "No test has mem_host_peak" in packs("--key=mem_host_peak").stdout
    assert packs("--budget=28", code=1).stderr == "Error: '28' is not a size with a unit, such as 512MiB or 28GiB\n"


def test_ctest_selects_exactly_the_names(tmp_path):
    names = [f"a{character}b" for character in "\\^$.|?*+()[]{} é"] + [f"many.{number}" * 9 for number in range(600)]
    decoys = ["axb", "ab", "a", "b", "aab", "xa.b", "a.bx"]
    (tmp_path / "CTestTestfile.cmake").write_text("".join(f"add_test([=[{name}]=] true)\n" for name in names + decoys))
    selected = []
    for line in ctest_lines(Packing([names])):
        shown = subprocess.check_output([BIN / "ctest", "--show-only=json-v1", "-R", line], cwd=tmp_path)
        selected += [test["name"] for test in json.loads(shown)["tests"]]
    assert selected == names
