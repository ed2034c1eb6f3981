"""The Keras instrumentor. Importing it does not import keras."""

from otel_framework.instrumentor import FrameworkInstrumentor

__all__ = ["KerasInstrumentor"]


class KerasInstrumentor(FrameworkInstrumentor):
    module = "keras"
    adapter = "otel_framework_keras.adapter:Keras"
    operations = "otel_framework_keras.operations:KerasOperations"
