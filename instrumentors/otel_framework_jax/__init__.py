"""The JAX instrumentor. Importing it does not import jax."""

from otel_framework.instrumentor import FrameworkInstrumentor

__all__ = ["JaxInstrumentor"]


class JaxInstrumentor(FrameworkInstrumentor):
    module = "jax"
    adapter = "otel_framework_jax.adapter:Jax"
    operations = "otel_framework_jax.operations:JaxOperations"
