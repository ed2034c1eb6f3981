"""Fuzzes each target in a process of its own. A failing input is left in the folder, beside its log."""

import argparse
import multiprocessing
import os
import random
import re
import sys
import tempfile
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])
with atheris.instrument_imports(include=["otel_framework"]):
    from fuzz import seeds
    from fuzz.targets import TARGETS
    from otel_framework.report import page, terminal  # noqa: F401  Else they are loaded too late to be traced.

LIMITS = ("-timeout=20", "-rss_limit_mb=1024")
VALUE = re.compile(rb'"[^"]*"(?![:\w])|-?\d[\d.]*|\[[^][]*\]|\{[^{}]*\}')
EXTREMES = [
    *b"0 -1 1e99 1e308 -1e308 1e999 1e-320 1e99999999999999999999 NaN Infinity".split(),
    *b'null true [] {} [[]] "" "\\ud800" "a\\nb"'.split(),
    *(str(2**bits - 1).encode() for bits in (52, 62, 63, 64, 1100)),
    b"9" * 5000,
    b"[" * 2000,
]


def mutate(data, most_bytes, seed):
    """Changes to bytes seldom leave text well formed, so half the time a whole value is swapped."""
    chance = random.Random(seed)
    if chance.random() < 0.5 and (value := VALUE.search(data, chance.randrange(len(data) + 1))):
        return (data[: value.start()] + chance.choice(EXTREMES) + data[value.end() :])[:most_bytes]
    return atheris.Mutate(data, most_bytes)


def fuzz(name, folder, seconds, temp_folder):
    def attempt(data):
        try:
            TARGETS[name](data, temp_folder)
        except Exception:
            (folder / f"{name}-failed").write_bytes(data)
            raise

    os.dup2(os.open(folder / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(1, 2)
    (corpus := folder / name).mkdir(exist_ok=True)
    known = seeds.own(name) + seeds.samples(name)
    for number, seed in enumerate(known):
        (corpus / f"seed-{number}").write_bytes(seed)
    room = max(map(len, known), default=0) + 8192
    flags = [*LIMITS, f"-max_len={room}", f"-max_total_time={seconds}", f"-artifact_prefix={corpus}-"]
    atheris.Setup([name, *flags, str(corpus)], attempt, custom_mutator=mutate)
    atheris.Fuzz()


def passes(name, folder, seconds):
    with tempfile.TemporaryDirectory() as temp_folder:
        child = multiprocessing.get_context("fork").Process(
            target=fuzz, args=(name, folder, seconds, Path(temp_folder))
        )
        child.start()
        child.join()
    log = folder / f"{name}.log"
    outcome = f"FAILED, see {log}" if child.exitcode else log.read_text(errors="replace").splitlines()[-1]
    print(f"{name}: {outcome}", flush=True)
    return not child.exitcode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--seconds", type=int, required=True, help="for each target")
    asked = parser.parse_args()
    asked.folder.mkdir(parents=True, exist_ok=True)
    sys.exit([passes(name, asked.folder, asked.seconds) for name in asked.targets or TARGETS].count(False))
