"""PaddlePaddle's own stats, as they are published."""

from otel_framework.instrumentor import Metric

STAT = Metric("paddle.<name>", "updowncounter", "", "Each of `get_int_stats()` and `get_float_stats()`.")
RESERVED_PEAK = Metric("paddle.memory.reserved.peak", "gauge", "By", "The most that was reserved, by `ml.device`.")
METRICS = (STAT, RESERVED_PEAK)
