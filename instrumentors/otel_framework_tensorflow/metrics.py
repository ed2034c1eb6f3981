"""TensorFlow's monitoring cells, as they are published. The other readable ones only say that a feature was used."""

from otel_framework.instrumentor import Metric

GRAPH_BUILDING = Metric("tensorflow.graph_building.time", "counter", "s", "Time spent tracing `tf.function`s.")
FUNCTIONS = Metric(
    "tensorflow.functions", "counter", "{function}", "`tf.function`s called, by `tensorflow.jit_compile`."
)
METRICS = (GRAPH_BUILDING, FUNCTIONS)
