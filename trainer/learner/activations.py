"""Saving memory by computing a layer's activations again in the backward pass, which costs half as much again."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

_USABLE_SHARE = 0.8
_HEAD_BYTES = 2 << 30
# The backward pass holds one layer's activations, their gradients and the kernels' working space.
_WORKING_LAYERS = 4


def _layers(model: Any) -> list[Any]:
    return [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]


def checkpoint_activations(model: Any) -> None:
    """In every layer. transformers checkpoints only layers in training mode, which would also turn dropout on."""
    for layer in _layers(model):
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)


def checkpoint_when_short(model: Any) -> None:
    """In as few layers as the GPU's free memory allows, judged in each pass by what its first layer took."""
    layers = _layers(model)
    kept = 0.0

    def run(index: int, forward: Callable[..., Any], hidden: Tensor, *arguments: Any, **options: Any) -> Any:
        nonlocal kept
        if index > max(kept, 0) and torch.is_grad_enabled():
            return checkpoint(forward, hidden, *arguments, use_reentrant=False, **options)
        if index or not torch.is_grad_enabled():
            return forward(hidden, *arguments, **options)
        before = torch.cuda.memory_allocated(hidden.device)
        output = forward(hidden, *arguments, **options)
        after = torch.cuda.memory_allocated(hidden.device)
        free = torch.cuda.mem_get_info(hidden.device)[0] + torch.cuda.memory_reserved(hidden.device) - after
        spare = _USABLE_SHARE * free - _HEAD_BYTES - len(layers) * hidden.nbytes
        kept = spare / max(after - before, 1) - _WORKING_LAYERS
        return output

    for index, layer in enumerate(layers):
        layer.forward = partial(run, index, layer.forward)
