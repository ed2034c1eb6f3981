"""The TensorFlow instrumentor. Importing it does not import tensorflow."""

from otel_framework.instrumentor import FrameworkInstrumentor
from otel_framework_tensorflow.metrics import METRICS

__all__ = ["TensorFlowInstrumentor"]


class TensorFlowInstrumentor(FrameworkInstrumentor):
    module = "tensorflow"
    adapter = "otel_framework_tensorflow.adapter:TensorFlow"
    operations = "otel_framework_tensorflow.operations:TensorFlowOperations"
    metrics = METRICS
    aliases = ("tf",)
