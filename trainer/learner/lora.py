"""peft's LoRA layers, with a forward and backward that stay in the model's precision."""

from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ...rollouts.model.linear import LINEAR_LAYERS, linear, weight_of

# Changing these would move tokens between experts, and sampler and learner would soon disagree.
_ROUTING = {"gate", "router", "experts", "shared_expert_gate"}


class _LowRankLinear(torch.autograd.Function):
    """peft would cast each input to the fp32 of the adapter, and keep that copy for the backward pass."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, down: Tensor, up: Tensor, weight: Tensor, bias: Tensor | None, scale: float
    ) -> Tensor:
        down, up = down.to(inputs.dtype), up.to(inputs.dtype)
        narrow = linear(inputs, down).mul_(scale)
        ctx.save_for_backward(inputs, narrow, down, up, weight)
        ctx.scale = scale
        return linear(inputs, weight, bias).addmm_(narrow, up.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, narrow, down, up, weight = ctx.saved_tensors
        outer = gradients[0].contiguous()
        inner = linear(outer, up.T).mul_(ctx.scale)
        through = linear(outer, weight.T).addmm_(inner, down) if ctx.needs_input_grad[0] else None
        return through, inner.T @ inputs, outer.T @ narrow, None, None, None


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    base = layer.base_layer
    low_rank = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    flat = inputs.reshape(-1, inputs.shape[-1])
    outputs: Any = _LowRankLinear.apply(flat, *low_rank, weight_of(base), base.bias, layer.scaling["default"])
    return outputs.view(*inputs.shape[:-1], -1)


def add_lora(model: Any, rank: int, alpha: float) -> Any:
    """A peft model with LoRA on every linear layer but the head and a mixture's routing and experts."""
    head = model.get_output_embeddings()
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if type(layer) in LINEAR_LAYERS and layer is not head and not _ROUTING & set(name.split("."))
    }
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=alpha,  # pyright: ignore[reportArgumentType]
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
    )
    adapted = get_peft_model(model, config).eval()
    for layer in adapted.modules():
        if isinstance(layer, LoraLinear):
            layer.forward = partial(_forward, layer)  # pyright: ignore[reportAttributeAccessIssue]
    return adapted
