"""The TensorFlow instrumentor. Importing it does not import tensorflow."""

from otel_framework.instrumentor import FrameworkInstrumentor

__all__ = ["TensorFlowInstrumentor"]


class TensorFlowInstrumentor(FrameworkInstrumentor):
    module = "tensorflow"
    adapter = "otel_framework_tensorflow.adapter:TensorFlow"
    operations = "otel_framework_tensorflow.operations:TensorFlowOperations"
    aliases = ("tf",)
