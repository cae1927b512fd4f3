"""Matrix products with frozen weights, by the fastest route that the device has."""

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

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
