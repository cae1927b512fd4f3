"""Matrix products with frozen weights, by the fastest route that the device has."""

import os

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# oneDNN and torch each keep the compiled kernels of 1,024 shapes, which is over a gigabyte. One pass needs far fewer,
# and the next has other shapes. Both read these at the first product.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "192")
os.environ.setdefault("LRU_CACHE_CAPACITY", "192")

LINEAR_LAYERS = (nn.Linear, Conv1D)
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _use_onednn(weight: Tensor) -> bool:
    # torch's default fp32 product runs at half of oneDNN's rate on AMD processors.
    if not (_HAS_ONEDNN and weight.is_cpu):
        return False
    return weight.dtype == torch.float32 or torch.cpu._is_avx512_bf16_supported()


def weight_of(layer: nn.Module) -> Tensor:
    """As [outputs, inputs]; GPT-2 stores the transpose."""
    weight = layer.get_parameter("weight")
    return weight.T if isinstance(layer, Conv1D) else weight


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias`, outside autograd."""
    if weight.is_mkldnn or _use_onednn(weight):
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return nn.functional.linear(inputs, weight, bias)


def prepack(weight: Tensor) -> Tensor:
    """The weight in the layout that `linear` reads fastest; good for nothing else."""
    if _use_onednn(weight):
        return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 64)
    return weight
