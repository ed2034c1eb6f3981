"""A pytest plugin that runs the tests in pairs of turns, with ours and without, since the machine's speed drifts."""

import statistics
import time
from pathlib import Path

import pytest

TURN = 100  # tests
bare, gains, measured = [], [], []


def background_seconds():
    return time.process_time() - time.thread_time()


def pytest_runtestloop(session):
    manager, items = session.config.pluginmanager, session.items
    ours = [each for each in manager.get_plugins() if type(each).__module__.startswith("otel_framework.")]
    following, background = [*items[1:], None], background_seconds()

    def turn(first):
        started = time.perf_counter()
        for index in range(first, first + TURN):
            session.config.hook.pytest_runtest_protocol(item=items[index], nextitem=following[index])
        return (time.perf_counter() - started) / TURN

    for first in range(0, len(items), 2 * TURN):
        for plugin in ours:
            manager.unregister(plugin)
        bare.append(turn(first))
        for plugin in ours:
            manager.register(plugin)
        gains.append(turn(first + TURN) - bare[-1])
    measured.extend([len(items) // 2, background_seconds() - background])
    return True


@pytest.hookimpl(wrapper=True)
def pytest_sessionfinish():
    started = time.perf_counter()
    yield
    tests, background = measured
    added = statistics.fmean(gains) + (background + time.perf_counter() - started) / tests
    Path("seconds").write_text(f"{statistics.fmean(bare)} {added}")
