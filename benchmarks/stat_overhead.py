"""What a stat's `add` costs in an instrumented process, beside the SDK's `UpDownCounter.add`."""

import os
import statistics
import time

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import otel_framework

SHARE_OF_STOCK = 1 / 5
ROUNDS, CALLS = 100, 5000


def time_turn(add):
    start = time.thread_time_ns()
    for _ in range(CALLS):
        add(1)
    return (time.thread_time_ns() - start) / CALLS / 1e3


def main():
    os.environ.update(OTEL_FRAMEWORK_DIR="none", OTEL_FRAMEWORK_SUMMARY="false")
    otel_framework.instrument()
    stat = otel_framework.stats.int_stat("ours", peak=True)
    counter = MeterProvider([InMemoryMetricReader()]).get_meter("stock").create_up_down_counter("stock")
    turns = [(time_turn(stat.add), time_turn(counter.add)) for _ in range(ROUNDS)]
    ours, stock = map(statistics.median, zip(*turns, strict=True))
    met = ours <= SHARE_OF_STOCK * stock and stat.get() == ROUNDS * CALLS
    print(f"\nA stat's add takes {ours:.2f} µs, and the SDK's UpDownCounter.add {stock:.2f} µs.")
    print(f"1/{stock / ours:.0f} of stock. Target: at most 1/{1 / SHARE_OF_STOCK:.0f}: {'met' if met else 'MISSED'}.")
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
