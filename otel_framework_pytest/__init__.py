"""The pytest plugin's options. Every pytest run loads this, so it avoids importing `otel_framework`."""

import sys

import pytest

MARKER = "otel_memory_budget"


def pytest_addoption(parser: "pytest.Parser") -> None:
    add = parser.getgroup("otel-framework", "the time and memory of each test").addoption
    add(
        "--otel-memmap",
        metavar="FILE",
        help="Write each test's time and memory to this JSON file, keeping the entries of other tests.",
    )
    add(
        "--otel-memory-budget",
        dest="otel_budget",
        metavar="[KEY=]SIZE",
        action="append",
        default=[],
        help="Fail a test that uses more memory than SIZE, such as 512MiB or mem_nvidia=8GiB. "
        "KEY is the measurement to limit, by default mem_host_peak. Repeat the option for several keys.",
    )
    add(
        "--otel-memory-baseline",
        dest="otel_baseline",
        metavar="FILE",
        help="Fail a test whose memory has grown since it was recorded in FILE by --otel-memmap.",
    )
    add(
        "--otel-memory-growth",
        dest="otel_growth",
        metavar="AMOUNT",
        help="How much a test may grow over --otel-memory-baseline, such as 25%% or 50MiB. Default: 10%%.",
    )


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line(
        "markers", f"{MARKER}(size, **sizes): fail if mem_host_peak exceeds size, or a named key exceeds its own size."
    )
    launched = "otel_framework.distro.entry_points" in sys.modules
    if (asked := _asked(config)) or launched:
        from otel_framework.memmap.plugin import start

        start(config, measures=asked, exports=asked)


def pytest_collection_finish(session: "pytest.Session") -> None:
    if not _asked(session.config) and any(MARKER in item.keywords for item in session.items):
        from otel_framework.memmap.plugin import start

        start(session.config, measures=True, exports=False)


def _asked(config: "pytest.Config") -> bool:
    chosen = config.option
    return any((chosen.otel_memmap, chosen.otel_budget, chosen.otel_baseline, chosen.otel_growth))
