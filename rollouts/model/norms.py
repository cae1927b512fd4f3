"""One kernel for an RMS norm on a GPU, where transformers launches seven and keeps fp32 copies."""

from functools import partial
from typing import Any

from torch import Tensor, nn

# Those that compute `weight * x / rms(x)`. Gemma's add 1 to the weight.
_PLAIN_NORMS = {f"{family}RMSNorm" for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "Qwen3Moe", "Olmo2", "SmolLM3")}


def fuse_norms(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer).__name__ in _PLAIN_NORMS:
            layer.forward = partial(_forward, layer)


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    if not inputs.is_cuda:
        return type(layer).forward(layer, inputs)
    return nn.functional.rms_norm(inputs, inputs.shape[-1:], layer.weight, layer.variance_epsilon)
