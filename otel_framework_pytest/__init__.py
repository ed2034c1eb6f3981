"""The pytest plugin's options. Every pytest run loads this, so it stands apart from the larger `otel_framework`."""

import sys

import pytest

MARKER = "otel_memory_budget"


def pytest_addoption(parser: "pytest.Parser") -> None:
    add = parser.getgroup("otel-framework", "the time and memory of each test").addoption
    add("--otel-memmap", metavar="FILE", help="Merge each test's time and memory into this JSON map.")
    add(
        "--otel-memory-budget",
        dest="otel_budget",
        metavar="[KEY=]SIZE",
        action="append",
        default=[],
        help="Fail a test that takes more, such as 512MiB or mem_nvidia=8GiB. The default key is mem_host_peak.",
    )
    add("--otel-memory-baseline", dest="otel_baseline", metavar="FILE", help="Fail a test that has outgrown this map.")
    add(
        "--otel-memory-growth",
        dest="otel_growth",
        metavar="AMOUNT",
        help="The growth that is allowed, such as 25%% or 50MiB. Default: 10%%.",
    )


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line("markers", f"{MARKER}(size, **sizes): fail if mem_host_peak, or a named figure, is larger.")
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
