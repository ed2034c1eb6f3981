"""PyTorch's loop on a GPU, where its kernels are so small that the host sets the pace."""

from loops import torch_loop
from loops.torch_loop import run  # noqa: F401

torch_loop.model.cuda()
torch_loop.SameBatch.device = "cuda"
