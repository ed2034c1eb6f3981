"""The PyTorch instrumentor. Importing it does not import torch."""

from otel_framework.instrumentor import FrameworkInstrumentor

__all__ = ["TorchInstrumentor"]


class TorchInstrumentor(FrameworkInstrumentor):
    module = "torch"
    adapter = "otel_framework_torch.adapter:Torch"
    operations = "otel_framework_torch.operations:TorchOperations"
